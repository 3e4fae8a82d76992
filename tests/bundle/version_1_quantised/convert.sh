#!/bin/sh
# Takes model.pb through the snpe tools of Qualcomm's SDK 2.51, for QCS6490. The results go to vendor/.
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

for option in "$@"; do
  case $option in
    --force) force=yes ;;
    -h | --help) echo "Usage: convert.sh [--force]    Writes vendor/model_prepared.dlc in the bundle."; exit 0 ;;
    *) refuse "unknown option $option. The only one is --force." ;;
  esac
done
require_passed

need() {
  have "$1" || refuse "$1 is not on PATH. It is part of Qualcomm's SDK (SNPE, QNN or QAIRT; this script is for 2.51)." \
    "Install that, run 'source SDK/bin/envsetup.sh' in this shell, and try again."
}
step() {
  name=$1
  shift
  say "== $name: $1"
  "$@" || {
    status=$?
    say "convert.sh: $1 failed with status $status. No later step was run."
    exit "$status"
  }
}

need snpe-tensorflow-to-dlc
need snpe-dlc-quantize
need snpe-dlc-graph-prepare

cd "$bundle"
mkdir -p vendor
# What an earlier run left must not pass for the result of this one.
rm -f vendor/model.dlc vendor/model_quantized.dlc vendor/model_prepared.dlc

step convert snpe-tensorflow-to-dlc \
  --input_network model.pb \
  --input_dim input0 1,6,6,3 \
  --out_node add \
  --output_path vendor/model.dlc \
  --quantization_overrides quantization_overrides.json

step quantize snpe-dlc-quantize \
  --input_dlc vendor/model.dlc \
  --input_list calibration_list.txt \
  --act_bitwidth 8 \
  --weights_bitwidth 8 \
  --bias_bitwidth 32 \
  --use_per_channel_quantization \
  --override_params \
  --output_dlc vendor/model_quantized.dlc

step prepare snpe-dlc-graph-prepare \
  --input_dlc vendor/model_quantized.dlc \
  --output_dlc vendor/model_prepared.dlc \
  --htp_socs qcs6490

say "Made vendor/model_prepared.dlc. Next: $bundle/run_on_device.sh --model vendor"
