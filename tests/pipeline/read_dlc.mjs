// Prints the graph of a DLC as JSON, read by Netron: node read_dlc.mjs NETRON_FOLDER FILE.dlc
import { readFileSync } from 'node:fs';
import { pathToFileURL } from 'node:url';

const [folder, file] = process.argv.slice(2);
const load = (name) => import(pathToFileURL(`${folder}/${name}.js`));
const [base, zip, dlc] = await Promise.all(['base', 'zip', 'dlc'].map(load));
await zip.Archive.import();

const context = {
    peek: () => zip.Archive.open(new base.BinaryStream(readFileSync(file))).entries,
    set: (_, value) => (context.value = value),
    require: load,
    metadata: () => ({ type: (name) => ({ name }), attribute: () => null }),
};
const factory = new dlc.ModelFactory();
await factory.match(context);
const [graph] = (await factory.open(context)).modules;

const names = (side) => graph.nodes.flatMap((node) => node[side].flatMap(({ value }) => value.map(({ name }) => name)));
console.log(JSON.stringify({ ops: graph.nodes.map((node) => node.type.name), read: names('inputs'), made: names('outputs') }));
