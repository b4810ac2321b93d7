# shellcheck shell=bash
# A login that is not root has only its own rights, whichever way it asks.
# parity: unprivileged

case_the_user_is_real() {
	ssh box 'id -un; echo "$USER"; id -G | wc -w; (($(id -u) && $(id -g))) && echo not root; stat -c %U ~; grep -E "^Cap(Prm|Eff|Amb)" /proc/self/status | xargs'
	#> dev
	#> dev
	#> 1
	#> not root
	#> dev
	#> CapPrm: 0000000000000000 CapEff: 0000000000000000 CapAmb: 0000000000000000
}

case_sftp_acts_as_the_user() {
	touch file
	there true
	batch 'put file' 'put file /etc/file' 'get /etc/shadow' 'chown 0 file' | sed 's/.*: //'
	there 'stat -c %U file'
	#> Permission denied
	#> Permission denied
	#> Permission denied
	#> dev
}

case_a_far_socket_is_made_only_where_the_user_may_write() {
	status ssh -o ExitOnForwardFailure=yes -R "/etc/socket:$PWD/near" box true 2>/dev/null
	ssh box 'test -e /etc/socket || echo not made'
	#> status 255
	#> not made
}

case_a_far_socket_is_reached_only_if_the_user_may() {
	serve_far "UNIX-LISTEN:$dir/far" 'echo reached'
	master -L "$PWD/near:$dir/far" 2>/dev/null
	ask UNIX:near </dev/null
	there 'chmod 0 far'
	ask UNIX:near </dev/null | wc -c
	#> reached
	#> 0
}

case_a_far_socket_sees_the_user_as_its_peer() {
	there -L "$PWD/near:$dir/far" 'python3 -u -' >out <<-'PYTHON' &
		import os, socket, struct
		server = socket.create_server("far", family=socket.AF_UNIX)
		print("up")
		_, uid, gid = struct.unpack("3i", server.accept()[0].getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
		print(uid == os.getuid(), gid == os.getgid())
	PYTHON
	await test -s out
	ask UNIX:near </dev/null
	wait $!
	cat out
	#> up
	#> True True
}

case_a_privileged_port_is_not_forwarded() {
	status ssh -o ExitOnForwardFailure=yes -R "1023:127.0.0.1:$port1" box true 2>/dev/null
	#> status 255
}
