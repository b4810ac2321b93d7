# shellcheck shell=bash
# Forwarded TCP ports.

case_stdio_forward_gets_the_answer_after_its_input_ends() {
	serve_far "$(tcp "$port1")" 'sort'
	printf 'b\na\n' | status ssh -W "127.0.0.1:$port1" box
	#> a
	#> b
	#> status 0
}

case_the_far_side_resolves_names_and_tries_each_address() {
	serve_far "$(tcp "$port1")" 'echo reached'
	ssh -W "localhost:$port1" box </dev/null
	#> reached
}

case_a_refused_connection_gives_the_reason() {
	status ssh -o LogLevel=INFO -W "127.0.0.1:$port1" box 2>err
	grep -o 'open failed.*' err | lines
	#> status 255
	#> open failed: connect failed: Connection refused
}

case_local_forward_carries_all_bytes_both_ways() {
	serve_far "$(tcp "$port1")" cat
	master -L "$port2:127.0.0.1:$port1"
	head -c 9000000 /dev/urandom >sent
	ask "TCP:127.0.0.1:$port2" <sent | cmp - sent && echo intact
	#> intact
}

case_local_forward_goes_on_after_a_refusal() {
	master -L "$port2:127.0.0.1:$port1"
	ask "TCP:127.0.0.1:$port2" </dev/null | wc -c
	serve_far "$(tcp "$port1")" 'echo reached'
	ask "TCP:127.0.0.1:$port2" </dev/null
	#> 0
	#> reached
}

case_the_near_side_can_send_after_the_far_side_has_finished() {
	cat >peer.py <<-'PYTHON'
		import socket, sys
		if sys.argv[1] == "listen":
		    server = socket.create_server(("127.0.0.1", int(sys.argv[2])))
		    print("up", flush=True)
		    peer = server.accept()[0]
		    peer.sendall(b"first")
		    peer.shutdown(socket.SHUT_WR)
		    print(peer.makefile().read())
		else:
		    peer = socket.create_connection(("127.0.0.1", int(sys.argv[2])))
		    peer.sendall(peer.makefile("rb").read() + b" then second")
	PYTHON
	ssh -L "$port2:127.0.0.1:$port1" box python3 - listen "$port1" <peer.py >out &
	await test -s out
	python3 peer.py connect "$port2"
	wait $!
	cat out
	#> up
	#> first then second
}

case_local_forward_serves_many_connections_at_once() {
	serve_far "$(tcp "$port1")" cat
	master -L "$port2:127.0.0.1:$port1"
	for i in {1..40}; do
		exec {fd}<>"/dev/tcp/127.0.0.1/$port2"
		fds[i]=$fd
		echo "$i" >&$fd
	done
	for i in {40..1}; do
		read -r answer <&"${fds[i]}"
		((answer == i)) && echo matched
	done | uniq -c | xargs
	#> 40 matched
}

case_dynamic_forward_speaks_for_the_far_side() {
	serve_far "$(tcp "$port1")" 'echo reached'
	master -D "$port2"
	curl -s --socks5-hostname "127.0.0.1:$port2" "telnet://localhost:$port1" </dev/null
	curl -s --socks4 "127.0.0.1:$port2" "telnet://127.0.0.1:$port1" </dev/null
	#> reached
	#> reached
}

case_remote_forward_carries_all_bytes_and_a_half_close() {
	serve_near "$(tcp "$port1")" 'tac'
	ssh -R "$port2:127.0.0.1:$port1" box "seq 500000 | socat -t 60 - TCP:127.0.0.1:$port2" | cmp - <(seq 500000 -1 1) && echo intact
	#> intact
}

case_remote_forward_listens_on_loopback_whatever_is_asked() {
	master -o ExitOnForwardFailure=yes -R "$port1:127.0.0.1:$port4" -R "*:$port2:127.0.0.1:$port4" -R "0.0.0.0:$port3:127.0.0.1:$port4"
	ssh -S ctl box true
	# A box may have no IPv6.
	for port in "$port1" "$port2" "$port3"; do far_listeners "$port" | grep -vF '[::1]'; done
	#> 127.0.0.1
	#> 127.0.0.1
	#> 127.0.0.1
}

case_remote_forward_listens_on_ipv6_loopback_where_there_is_one() {
	serve_near "$(tcp "$port1")" 'echo reached'
	ssh -R "$port2:127.0.0.1:$port1" box "address=127.0.0.1; ip address show lo | grep -q ::1 && address=[::1]
		socat -u TCP:\$address:$port2 -"
	#> reached
}

case_remote_forward_keeps_the_address_that_the_client_named() {
	serve_near "$(tcp "$port1")" 'echo reached'
	ssh -R "127.0.0.1:$port2:127.0.0.1:$port1" -R "*:$port3:127.0.0.1:$port1" -R "localhost:$port4:127.0.0.1:$port1" box \
		"for port in $port2 $port3 $port4; do socat -u TCP:127.0.0.1:\$port -; done"
	#> reached
	#> reached
	#> reached
}

case_remote_forward_of_port_0_tells_the_port() {
	serve_near "$(tcp "$port1")" 'echo one'
	serve_near "$(tcp "$port2")" 'echo two'
	master
	one=$(ssh -S ctl -O forward -R "0:127.0.0.1:$port1" box)
	two=$(ssh -S ctl -O forward -R "0:127.0.0.1:$port2" box)
	ssh box "socat -u TCP:127.0.0.1:$one -; socat -u TCP:127.0.0.1:$two -"
	#> one
	#> two
}

case_remote_dynamic_forward_speaks_for_the_near_side() {
	serve_near "$(tcp "$port1")" 'echo reached'
	ssh -n -R "$port2" box "curl -s --noproxy '' --socks5-hostname 127.0.0.1:$port2 telnet://127.0.0.1:$port1"
	#> reached
}

case_remote_forward_closes_a_connection_that_the_near_side_refuses() {
	status ssh -R "$port2:127.0.0.1:$port1" box "for _ in 1 2; do socat -u TCP:127.0.0.1:$port2 - | wc -c; done" 2>/dev/null
	#> 0
	#> 0
	#> status 0
}

case_a_cancelled_forward_stops_listening_and_keeps_its_connections() {
	serve_near "$(tcp "$port1")" cat
	master
	forward=(-R "$port2:127.0.0.1:$port1")
	ssh -S ctl -O forward "${forward[@]}" box
	ssh box "socat -t 60 - TCP:127.0.0.1:$port2" >out < <(echo before && await test -e cancelled && echo after) &
	await test -s out
	status ssh -S ctl -O cancel "${forward[@]}" box
	await far_port_is_free "$port2"
	touch cancelled
	wait $!
	cat out
	status ssh -S ctl -O forward "${forward[@]}" box
	#> status 0
	#> before
	#> after
	#> status 0
}

case_a_port_that_is_forwarded_already_is_refused() {
	serve_near "$(tcp "$port1")" 'echo first'
	master
	ssh -S ctl -O forward -R "$port2:127.0.0.1:$port1" box
	status ssh -o ExitOnForwardFailure=yes -R "$port2:127.0.0.1:$port3" box echo ran 2>err
	grep -o 'remote port forwarding failed' err
	ssh -R "$port2:127.0.0.1:$port3" box "socat -u TCP:127.0.0.1:$port2 -"
	#> status 255
	#> remote port forwarding failed
	#> first
}

case_a_remote_forward_ends_with_its_connection() {
	serve_near "$(tcp "$port1")" 'echo reached'
	master
	ssh -S ctl -O forward -R "$port2:127.0.0.1:$port1" box
	ssh box "socat -u TCP:127.0.0.1:$port2 -"
	kill -KILL "$master"
	await far_port_is_free "$port2"
	ssh -o ExitOnForwardFailure=yes -R "$port2:127.0.0.1:$port1" box "socat -u TCP:127.0.0.1:$port2 -"
	#> reached
	#> reached
}

case_a_cut_connection_closes_the_far_sockets() {
	serve_far "$(tcp "$port1")" 'echo up; cat; touch closed'
	ssh -W "127.0.0.1:$port1" box < <(sleep 600) >out &
	await test -s out
	kill -KILL $!
	there 'until [ -e closed ]; do sleep 0.05; done; echo closed'
	#> closed
}

case_ssh_runs_through_a_forward_out_and_back() {
	# As ProxyJump does. The far port leads back to the server itself.
	master
	ssh -S ctl -O forward -R "$port1:127.0.0.1:$(ssh -G box | sed -n 's/^port //p')" box
	ssh -o "ProxyCommand ssh -W 127.0.0.1:$port1 box" box echo jumped
	#> jumped
}
