#!/usr/bin/env bash
# usage: tools_test.sh TOOLS-DIRECTORY PATH-TO-qccl-perf
set -euo pipefail
tools=$1 perf=$2

# expect STATUS PATTERN COMMAND...
expect() {
  local status=0
  output=$("${@:3}" 2>&1) || status=$?
  [[ $status == "$1" && $output =~ $2 ]] && return
  echo "'${*:3}' should give status $1 and /$2/, but gave $status and:"$'\n'"$output"
  exit 1
}

expect 125 "'fast' is not a rate" "$tools/shaped-link" fast true
expect 125 "'1gbps' is not a rate" "$tools/shaped-link" 1gbps true
expect 125 "'20' is not a time" "$tools/shaped-link" --rtt 20 1gbit true
expect 125 usage "$tools/shaped-link" 1gbit
expect 0 'int8 +[0-9.]+ +[0-9.]+x +[34][0-9]{6} +0\.00[0-9]+' "$tools/demo" "$perf"

if ! "$tools/shaped-link" 1gbit true; then
  [[ $output == *"not shaped"* ]]
  exit 77
fi
[[ $output == *"shaped to 1 Gbit/s"* ]]
expect 3 '^two  words 0$' "$tools/shaped-link" none sh -c "echo \"\$1\" \$QCCL_SHM; exit 3" - 'two  words'
expect 0 'rate 250Mbit' "$tools/shaped-link" 250Mbit/s env PATH="$PATH:/usr/sbin:/sbin" tc class show dev lo

# Two calls of ours and one of Gloo's each send 1 MiB one way.
if "$perf" --list-transports | grep -x gloo >/dev/null; then
  # Given the link's figures, ranks send no probe.
  broadcast=("$perf" broadcast --spawn 2 -e 1M -n 1 -w 0 -c 0 --in-place 0
    --lossless 0 --link-speed 1gbit --round-trip 20us)
  expect 0 ': 3[12][0-9]{5} bytes crossed' "$tools/shaped-link" --bytes 1gbit \
    "${broadcast[@]}"

  # 1 MiB takes 84 ms, and Gloo sends it once it has heard of the receive: 40 ms more in all.
  # A busy machine can only add to that, and the rates' bursts take at most 11 ms away.
  for how in "--rtt 40ms" "--rtt 0.04s --relay"; do
    read -ra link <<<"$how --bytes 100mbit"
    expect 0 ': 3[12][0-9]{5} bytes crossed' "$tools/shaped-link" "${link[@]}" \
      "${broadcast[@]}"
    awk '$1 == 1048576 && $15 > 110000 { slow = 1 } END { exit !slow }' <<<"$output" ||
      { echo "too quick with $how:"$'\n'"$output" && exit 1; }
  done
fi
