# shellcheck shell=bash
# What every case can use. It starts in an empty folder, and has:
#   $dir               a path on the server that is the case's own; `there` makes the folder
#   $port1 to $port4   ports that are free on both sides
#   $server_nice       the server's own niceness
# "near" is the client's side and "far" the server's. Whatever a case leaves running on the near side is killed.

# there [SSH_OPTION...] COMMAND runs COMMAND on the server, in $dir.
there() { ssh "${@:1:$#-1}" box "mkdir -p $dir && cd $dir || exit 99; ${*: -1}"; }

# await COMMAND... tries COMMAND until it succeeds. The runner's deadline bounds it.
await() { until "$@" </dev/null >/dev/null 2>&1; do sleep 0.05; done; }

# status COMMAND... prints COMMAND's output, then its status.
status() {
	"$@"
	echo "status $?"
}

# lines undoes what a terminal does to line ends.
lines() { tr -d '\r'; }

# master [SSH_OPTION...] opens a connection that `-S ctl` shares, and sets $master to its process.
master() {
	ssh -M -N -S ctl "$@" box &
	# shellcheck disable=SC2034 # for the cases
	master=$!
	await ssh -S ctl -O check box
}

# serve_near ADDRESS COMMAND and serve_far ADDRESS COMMAND run COMMAND for each connection to a socat address, and return
# once it listens. They pass on an end of input, and go on sending afterwards.
serve_near() {
	local log
	log=$(mktemp -p .)
	socat -d -d -t 60 "$1,fork" "SYSTEM:$2" 2>"$log" &
	await grep -q 'listening on' "$log"
}

serve_far() {
	local log
	log=$(mktemp -p .)
	there "exec socat -d -d -t 60 '$1,fork' 'SYSTEM:$2'" 2>"$log" &
	await grep -q 'listening on' "$log"
}

# tcp PORT is the socat address that listens on loopback.
tcp() { echo "TCP4-LISTEN:$1,bind=127.0.0.1,reuseaddr,backlog=128"; }

# ask ADDRESS sends stdin to a socat address, and prints the whole answer.
ask() { socat -t 60 - "$1"; }

# far_listeners PORT prints the server's addresses that listen on PORT.
far_listeners() { ssh box "ss -Hltn sport = :$1" | awk '{ sub(/:[0-9]+$/, "", $4); print $4 }' | sort; }
far_port_is_free() { ssh box "ss -Hltn sport = :$1 >/dev/null && ! ss -Hltn sport = :$1 | grep ."; }

# in_terminal SCRIPT runs a shell script with a terminal on the near side. Nothing is typed on it.
in_terminal() {
	mkfifo keyboard
	SHELL=/bin/bash script --quiet --return --command "$1" /dev/null <>keyboard
}

# batch COMMAND... runs sftp's commands in $dir, all of them even if some fail, and prints their output and errors.
batch() { printf -- '-@%s\n' "$@" | sftp -q -b - "box:$dir" 2>&1 | lines | grep -v '^Changing to'; }

# start_agent starts an ssh-agent with one key, whose comment is near-key.
start_agent() {
	export SSH_AUTH_SOCK=$PWD/agent
	ssh-agent -D -a "$SSH_AUTH_SOCK" >/dev/null &
	ssh-keygen -q -t ed25519 -N '' -C near-key -f key
	await ssh-add -q key
}
