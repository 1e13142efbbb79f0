#!/bin/sh
# Run a command where a real CLI can reach no account: only loopback, an empty environment, a scratch HOME.
# TEST_CLIS may name the folder that the CLIs are installed in, in place of .clis.
set -eu

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
if [ "$(id -u)" = 0 ]; then flags=-n; else flags=-rn; fi

env -i PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin HOME="$scratch" TEST_CLIS="${TEST_CLIS:-}" \
    unshare "$flags" sh -c 'ip link set lo up && exec "$@"' sh "$@"
