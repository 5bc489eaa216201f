#!/usr/bin/env bash
# usage: perf_test.sh QCCL_PERF
# qccl-perf's CUDA side. It checks every value itself, and its exit status says so.
set -euo pipefail
perf=("$1" --spawn 3 -b 96K -e 96K -n 1 -w 0 -T 20)

# expect PATTERN ARGUMENT...
expect() {
  local output
  output=$("${perf[@]}" "${@:2}")
  if ! grep -Eq "$1" <<<"$output" || ! grep -q 'values : 0 OK' <<<"$output"; then
    echo "FAILED: no '$1' from ${*:2}: $output"
    exit 1
  fi
}

expect 'transport nccl, device cuda, baseline NCCL' all --device cuda --format exact,int8
expect 'transport local, device cuda, baseline qccl exact' all --transport local --device cuda --format int8
expect 'sendrecv' all_reduce,all_gather,all_to_all,sendrecv --transport nccl --format int4 -G 2 -m 2
expect 'qint8' all_reduce,all_gather,broadcast --transport nccl -d qint8 -G 1
expect '"bare_exchange_us": [0-9]' --transport nccl --format int8 -J /dev/stdout
