# shellcheck shell=bash
# The connection itself: sharing, keys and keepalives.

case_hundreds_of_sessions_share_a_connection() {
	ulimit -n "$(ulimit -Hn)"
	master
	mkfifo gate
	exec {gate}<>gate
	# All are open before the first ends.
	for i in {1..200}; do
		ssh -S ctl box "echo up; read -r; exit $i" <gate >>up {gate}>&- &
		pids[i]=$!
	done
	await awk 'END { exit NR != 200 }' up
	exec {gate}>&-
	for i in {1..200}; do
		wait "${pids[i]}"
		(($? == i)) && echo matched
	done >results
	uniq -c results | xargs
	#> 200 matched
}

case_a_stalled_channel_holds_up_no_other() {
	master
	mkfifo unread
	exec {unread}<>unread
	ssh -S ctl box 'cat /dev/zero' >&$unread &
	ssh -S ctl box 'sleep 600' </dev/zero &
	sleep 1
	ssh -S ctl box 'head -c 5000000 /dev/zero' | wc -c
	head -c 5000000 /dev/zero | ssh -S ctl box wc -c
	#> 5000000
	#> 5000000
}

case_a_refused_request_leaves_the_connection_alone() {
	master
	ssh -S ctl -W "127.0.0.1:$port1" box 2>/dev/null
	ssh -S ctl -O forward -R "/no/such/folder:$PWD/near" box 2>/dev/null
	ssh -S ctl -O check box 2>/dev/null && ssh -S ctl box echo connected
	#> connected
}

case_new_keys_are_agreed_in_mid_transfer() {
	head -c 6000000 /dev/urandom >sent
	ssh -v -o RekeyLimit=256K box cat <sent 2>log | cmp - sent && echo intact
	(($(grep -c 'SSH2_MSG_NEWKEYS received' log) > 3)) && echo several times
	#> intact
	#> several times
}

case_new_keys_are_agreed_on_a_quiet_connection() {
	# The client looks at the clock only when it has a packet to send.
	ssh -v -o 'RekeyLimit default 1' -o ServerAliveInterval=1 -o ServerAliveCountMax=60 box 'read -r; echo still here' 2>log \
		< <(await awk '/NEWKEYS received/ { n++ } END { exit n < 3 }' log)
	#> still here
}

case_the_clients_keepalives_are_answered() {
	# Failure is the usual answer, and the client takes it as a sign of life.
	ssh -vvv -o ServerAliveInterval=1 -o ServerAliveCountMax=60 box 'read -r; echo still here' 2>log \
		< <(await awk '/receive packet: type 8[12]/ { n++ } END { exit n < 3 }' log)
	#> still here
}

case_the_usual_ciphers_and_a_wish_for_compression_are_accepted() {
	for cipher in chacha20-poly1305@openssh.com aes128-gcm@openssh.com aes256-gcm@openssh.com aes256-ctr; do
		ssh -C -c $cipher box 'head -c 100000 /dev/zero' | wc -c
	done | uniq -c | xargs
	#> 4 100000
}

case_a_login_with_no_session_stays_open() {
	master
	sleep 1
	ssh -S ctl box echo first
	ssh -S ctl -O check box 2>/dev/null && echo open after its last channel
	#> first
	#> open after its last channel
}

case_the_right_key_is_found_among_wrong_ones() {
	for i in 1 2 3; do ssh-keygen -q -t ed25519 -N '' -f wrong$i; done
	ssh -i wrong1 -i wrong2 -i wrong3 box echo in
	status ssh -o PubkeyAuthentication=no box echo in 2>err
	grep -o 'Permission denied (publickey' err
	#> in
	#> status 255
	#> Permission denied (publickey
}

case_a_plain_login_prints_no_warning() {
	ssh -o LogLevel=INFO -o UpdateHostKeys=yes box true 2>&1 | wc -c
	#> 0
}
