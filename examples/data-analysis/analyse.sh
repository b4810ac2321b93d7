#!/usr/bin/env bash
# Has the agent answer a question about a CSV file, in a box that is removed afterwards.
# Prints the answer as JSON, and leaves report.md in the working directory.
set -euo pipefail
if (($# != 2)); then
	echo "usage: [GATEWAY=HOST] $0 FILE QUESTION" >&2
	exit 2
fi
gateway=${GATEWAY:-devgate}
thread=analysis-$$-$RANDOM
box=$thread@$gateway agent=agent+$thread@$gateway

# Should this script be killed, --ttl removes the box.
ssh -n "$agent" box create --ttl 1h >&2
trap 'ssh -n "$agent" box rm --force' EXIT
ssh "$box" 'cat >data.csv' <"$1"
ssh "$box" 'cat >answer.schema.json' <"$(dirname "$0")/answer.schema.json"

task="Answer this question about data.csv. Compute the figures with a program, and explain them in report.md."
printf '%s\n\n%s\n' "$task" "$2" |
	ssh "$agent" run --timeout 15m --schema answer.schema.json --check test -s report.md -- -

report=$(ssh -n "$box" cat report.md)
printf '%s\n' "$report" >report.md
