# shellcheck shell=bash
# Forwarded Unix sockets, the forwarded agent and X11.

case_a_far_socket_is_reached_from_a_socket_and_from_a_port() {
	serve_far "UNIX-LISTEN:$dir/far" 'tr a-z A-Z'
	master -L "$PWD/near:$dir/far" -L "$port1:$dir/far"
	echo socket | ask UNIX:near
	echo port | ask "TCP:127.0.0.1:$port1"
	#> SOCKET
	#> PORT
}

case_a_missing_far_socket_fails_only_its_channel() {
	master -o LogLevel=INFO -L "$PWD/near:$dir/missing" 2>err
	ask UNIX:near </dev/null
	ssh -S ctl box echo still connected
	grep -o 'open failed: connect failed' err
	#> still connected
	#> open failed: connect failed
}

case_a_near_socket_or_port_is_offered_as_a_private_far_socket() {
	serve_near UNIX-LISTEN:near 'tr a-z A-Z'
	serve_near "$(tcp "$port1")" 'echo port'
	there true
	there -R "$dir/one:$PWD/near" -R "$dir/two:127.0.0.1:$port1" \
		'stat -c "%F %a" one; [ -O one ] && echo owned; echo socket | socat -t 60 - UNIX:one; socat -u UNIX:two -'
	#> socket 600
	#> owned
	#> SOCKET
	#> port
}

case_a_far_socket_never_replaces_a_file() {
	there 'echo precious >file'
	for path in file no/folder; do status ssh -o ExitOnForwardFailure=yes -R "$dir/$path:$PWD/near" box true 2>/dev/null; done
	there 'cat file'
	#> status 255
	#> status 255
	#> precious
}

case_a_far_socket_stays_on_disk_when_its_forward_ends() {
	there true
	master
	ssh -S ctl -O forward -R "$dir/cancelled:$PWD/near" -R "$dir/kept:$PWD/near" box
	status ssh -S ctl -O cancel -R "$dir/cancelled:$PWD/near" box
	await there '! socat -u /dev/null UNIX:cancelled'
	kill "$master"
	await there '! socat -u /dev/null UNIX:kept'
	there 'ls'
	#> status 0
	#> cancelled
	#> kept
}

case_the_agent_is_forwarded_only_when_asked() {
	start_agent
	ssh -a box 'echo "${SSH_AUTH_SOCK-unset}"'
	ssh -A box 'ssh-add -l' | cut -d ' ' -f 3
	ssh -A -tt box 'ssh-add -l' | cut -d ' ' -f 3
	#> unset
	#> near-key
	#> near-key
}

case_the_agent_signs_for_many_at_once() {
	start_agent
	there -A 'ssh-add -L >key.pub; for _ in {1..20}; do ssh-add -T key.pub && echo signed & done; wait' | uniq -c | xargs
	#> 20 signed
}

case_the_agents_socket_is_in_a_private_folder() {
	start_agent
	ssh -A box 'folder=${SSH_AUTH_SOCK%/*}; stat -c %a "$folder"; [ -O "$folder" ] && [ -O "$SSH_AUTH_SOCK" ] && echo owned'
	#> 700
	#> owned
}

case_each_connection_has_one_agent_socket_for_as_long_as_it_lasts() {
	start_agent
	master -A
	first=$(ssh -A -S ctl box printenv SSH_AUTH_SOCK)
	[ "$(ssh -A -S ctl box printenv SSH_AUTH_SOCK)" = "$first" ] && echo same for the next session
	[ "$(ssh -a -S ctl box printenv SSH_AUTH_SOCK)" = "$first" ] && echo same for one that does not ask
	[ "$(ssh -A box printenv SSH_AUTH_SOCK)" != "$first" ] && echo another for another connection
	ssh box "SSH_AUTH_SOCK=$first ssh-add -l" | cut -d ' ' -f 3
	kill -KILL "$master"
	ssh box "while [ -e ${first%/*} ]; do sleep 0.05; done; echo removed"
	#> same for the next session
	#> same for one that does not ask
	#> another for another connection
	#> near-key
	#> removed
}

# start_display stands in for an X server: it prints the cookie with which a client greets it.
start_display() {
	export DISPLAY=127.0.0.1:$((port1 - 6000)) XAUTHORITY=$PWD/xauthority
	touch xauthority
	xauth add "$DISPLAY" . 00112233445566778899aabbccddeeff
	serve_near "$(tcp "$port1")" 'head -c 48 | tail -c 16 | od -An -tx1'
}

# x_client greets the display with the cookie that xauth has for it, and prints the answer.
x_client='number=${DISPLAY#*:}; number=${number%.*}
	cookie=$(xauth -i list "$DISPLAY" | awk "{ print \$3 }" | sed "s/../\\\\x&/g")
	printf "l\0\x0b\0\0\0\x12\0\x10\0\0\0MIT-MAGIC-COOKIE-1\0\0$cookie" | socat -t 60 - "TCP:127.0.0.1:$((6000 + number)),shut-none"'

case_x11_clients_reach_the_near_display_with_its_real_cookie() {
	start_display
	ssh -Y box "$x_client; $x_client"
	#>  00 11 22 33 44 55 66 77 88 99 aa bb cc dd ee ff
	#>  00 11 22 33 44 55 66 77 88 99 aa bb cc dd ee ff
}

case_each_x11_session_has_its_own_display_on_loopback() {
	start_display
	ssh -x box 'echo "${DISPLAY-unset}"'
	DISPLAY=$DISPLAY.2 ssh -Y box 'echo "$DISPLAY"; cat' >first < <(await test -e finish) &
	await test -s first
	number=$(sed 's/.*://; s/\..*//' first)
	sed "s/:$number/:N/" first
	((number >= 10)) && far_listeners $((6000 + number)) | grep -vF '[::1]'
	second=$(ssh -Y box 'echo "${DISPLAY%.*}"')
	[[ $second == localhost:* && $second != "localhost:$number" ]] && echo another for another session
	touch finish
	#> unset
	#> localhost:N.2
	#> 127.0.0.1
	#> another for another session
}
