#!/bin/sh
# Pushes the model and the samples to a QCS6490 device, runs them there, and pulls the results.
# The commands follow Qualcomm's manuals; export-sdk has not run them.
# Names from the model stand in single quotes so that nothing in them expands.
# shellcheck disable=SC1003,SC1112,SC2016
set -eu

say() { printf '%s\n' "$*" >&2; }
refuse() { say "${0##*/}: $*"; exit 2; }
have() { command -v "$1" >/dev/null 2>&1; }

script=$0
while [ -L "$script" ]; do
  link=$(readlink "$script")
  case $link in
    /*) script=$link ;;
    *) script=$(dirname -- "$script")/$link ;;
  esac
done
bundle=$(CDPATH='' cd -P -- "$(dirname -- "$script")" && pwd)

passed=yes
force=no
require_passed() {
  if [ "$passed" = no ] && [ "$force" = no ]; then
    say "${0##*/}: this bundle failed a parity check (see report.html). Add --force to use it all the same."
    exit 1
  fi
}

transport=adb
serial=''
host=''
port=''
model=ours
tool=''
runtime=htp
results=device_results
remote=''
sdk=${QAIRT_SDK_ROOT:-${SNPE_ROOT:-${QNN_SDK_ROOT:-}}}
target=''
installed=no
debug=''

usage() {
  cat <<'END'
Usage: run_on_device.sh [OPTION ...]
  --adb               reach the device with adb (the default)
  --serial SERIAL     which one, where adb sees several
  --ssh USER@HOST     reach a Linux board with ssh and scp
  --port PORT         its ssh port
  --model WHICH       ours (the bundle's DLC), vendor (what convert.sh made) or a file; default ours
  --tool snpe|qnn     snpe-net-run or qnn-net-run; default snpe
  --runtime NAME      cpu, gpu or htp; default htp
  --debug             save every layer, so that verify can name the first bad one
  --results DIR       where the results go; default device_results
  --sdk-root DIR      Qualcomm's SDK; default $QAIRT_SDK_ROOT, $SNPE_ROOT or $QNN_SDK_ROOT
  --target NAME       the SDK's folder for the device, under bin/ and lib/
  --installed         push nothing of the SDK: the device has it
  --remote-dir DIR    the working folder on the device
  --force             run a bundle that failed
END
}

while [ $# -gt 0 ]; do
  option=$1
  shift
  case $option in
    --*=*) value=${option#*=}; option=${option%%=*} ;;
    --serial | --ssh | --port | --model | --tool | --runtime | --results | --sdk-root | --target | --remote-dir)
      [ $# -gt 0 ] || refuse "$option needs a value."
      value=$1
      shift ;;
    *) value='' ;;
  esac
  case $option in
    --adb) transport=adb ;;
    --serial) serial=$value ;;
    --ssh) transport=ssh; host=$value ;;
    --port) port=$value ;;
    --model) model=$value ;;
    --tool) tool=${value%-net-run} ;;
    --runtime) runtime=$value ;;
    --debug) debug=' --debug' ;;
    --results) results=$value ;;
    --sdk-root) sdk=$value ;;
    --target) target=$value ;;
    --installed) installed=yes ;;
    --remote-dir) remote=${value%/} ;;
    --force) force=yes ;;
    -h | --help) usage; exit 0 ;;
    *) refuse "unknown option $option. See --help." ;;
  esac
done
require_passed

# What to run
case $model in
  ours)
    name=model.dlc; file=$bundle/$name ;;
  vendor)
    name=vendor/model_prepared.dlc; file=$bundle/$name
    [ -f "$file" ] || refuse "$name is not there yet. Run convert.sh first." ;;
  /*) name=$model; file=$name ;;
  *) name=$PWD/$model; file=$name ;;
esac
[ -f "$file" ] || refuse "$file is not a file. --model takes ours, vendor or a path."
case $file in
  *.bin) pushed=model.bin; tool=${tool:-qnn} ;;
  *.so) pushed=libmodel.so; tool=${tool:-qnn} ;;
  *) pushed=model.dlc; tool=${tool:-snpe} ;;
esac
case $runtime in
  cpu) snpe_flag=''; backend=libQnnCpu.so ;;
  gpu) snpe_flag=' --use_gpu'; backend=libQnnGpu.so ;;
  htp | dsp) snpe_flag=' --use_dsp'; backend=libQnnHtp.so ;;
  *) refuse "--runtime is cpu, gpu or htp, not $runtime." ;;
esac
case $tool/$pushed in
  snpe/model.dlc) run="snpe-net-run --container model.dlc$snpe_flag" ;;
  qnn/model.dlc) run="qnn-net-run --backend $backend --model libQnnModelDlc.so --dlc_path model.dlc" ;;
  qnn/libmodel.so) run="qnn-net-run --backend $backend --model libmodel.so" ;;
  qnn/model.bin)
    [ -z "$debug" ] || refuse "qnn-net-run cannot save the layers of a context binary. Give a DLC with --model."
    run="qnn-net-run --backend $backend --retrieve_context model.bin" ;;
  snpe/*) refuse "snpe-net-run takes only a DLC. Give --tool qnn." ;;
  *) refuse "--tool is snpe or qnn, not $tool." ;;
esac

# Where to run it
if [ "$transport" = adb ]; then
  have adb || refuse "adb is not on PATH. Install Android's platform tools, or give --ssh USER@HOST."
  remote=${remote:-/data/local/tmp/export_sdk}
  target=${target:-aarch64-android}
  dsp_path='/system/lib/rfsa/adsp;/system/vendor/lib/rfsa/adsp;/dsp'
  on_device() { adb ${serial:+-s "$serial"} shell "$1"; }
  push() { adb ${serial:+-s "$serial"} push "$@" "$remote/"; }
  pull() { adb ${serial:+-s "$serial"} pull "$remote/output" "$1"; }
else
  if ! have ssh || ! have scp; then refuse "ssh and scp must be on PATH."; fi
  case $host in '' | -*) refuse "--ssh takes USER@HOST." ;; esac
  remote=${remote:-/tmp/export_sdk}
  target=${target:-aarch64-oe-linux-gcc11.2}
  dsp_path='/usr/lib/rfsa/adsp;/dsp'
  # shellcheck disable=SC2029 # the command is put together on this side on purpose
  on_device() { ssh ${port:+-p "$port"} "$host" "$1"; }
  push() { scp ${port:+-P "$port"} -r "$@" "$host:$remote/"; }
  pull() { scp ${port:+-P "$port"} -r "$host:$remote/output" "$1"; }
fi
# The device's shell and the vendor's tools read this path unquoted, and files in it are replaced.
case $remote in
  *[!A-Za-z0-9_./-]* | *..* | *//*) refuse "--remote-dir may hold only letters, digits and _ . / -" ;;
  /?*/?*) ;;
  *) refuse "--remote-dir must be an absolute path to a folder of its own, such as /data/local/tmp/run1." ;;
esac
if [ "$installed" = no ]; then
  [ -n "$sdk" ] || refuse "Qualcomm's SDK was not found. Give --sdk-root DIR, or --installed if the device has it."
  case $sdk in /*) ;; *) sdk=$PWD/$sdk ;; esac
  [ -f "$sdk/bin/$target/$tool-net-run" ] ||
    refuse "$sdk/bin/$target has no $tool-net-run. Give --target with the folder under $sdk/bin that suits the device."
fi
if have sha256sum; then
  digest=$(sha256sum <"$file")
else
  digest=$(shasum -a 256 <"$file")
fi

[ -n "$results" ] || refuse "--results needs a folder."
case $results in /*) ;; *) results=$PWD/$results ;; esac
if [ -e "$results" ] && [ ! -f "$results/model.sha256" ] && [ -n "$(ls -A "$results")" ]; then
  refuse "$results is neither empty nor the results of an earlier run. Give another with --results."
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 130' INT TERM HUP
failed() { say "run_on_device.sh: $* $results was not changed."; exit 1; }

cp -- "$file" "$work/$pushed"
{
  cat "$bundle/input_list.txt"
} >"$work/input_list.txt"
set -- "$work/$pushed" "$work/input_list.txt" "$bundle/samples"
if [ "$installed" = no ]; then
  set -- "$@" "$sdk/bin/$target/$tool-net-run"
  for library in "$sdk/lib/$target"/*.so "$sdk/lib/hexagon-v68/unsigned"/*.so; do
    case $tool/${library##*/} in
      snpe/libQnn* | qnn/libSNPE* | qnn/libSnpe* | */'*.so') ;;
      *) set -- "$@" "$library" ;;
    esac
  done
  run="chmod +x $tool-net-run && ./$run"
fi

say "== push to $remote"
on_device "mkdir -p $remote && rm -rf $remote/output $remote/samples" || failed "the device cannot be reached."
push "$@" || failed "pushing failed."
say "== run $tool-net-run on the $runtime"
on_device "cd $remote && export LD_LIBRARY_PATH=$remote:\${LD_LIBRARY_PATH:-} ADSP_LIBRARY_PATH=\"$remote;$dsp_path\" &&
$run --input_list input_list.txt --output_dir output$debug" || failed "$tool-net-run failed on the device."
say "== pull to $results"
pull "$work/output" || failed "pulling failed."
# Older versions of adb report success whatever the device's command did.
[ -d "$work/output/Result_0" ] || failed "$tool-net-run wrote no results."

mkdir -p "$results"
rm -rf "$results"/Result_* "$results/device_report.html"
printf '%s  %s\n' "${digest%% *}" "$name" >"$results/model.sha256"
cp -R "$work/output/." "$results/"
say "Next: export-sdk verify '$bundle' --results '$results'"
