# shellcheck shell=bash
# What a command inherits.

case_the_environment_agrees_with_the_passwd_entry() {
	ssh box 'IFS=: read -r name _ uid gid _ home shell < <(getent passwd "$(id -u)")
		[ "$USER $LOGNAME" = "$name $name" ] && echo names agree
		[ "$(id -u):$(id -g)" = "$uid:$gid" ] && echo ids agree
		echo "$home $HOME $PWD $(pwd -P)" ~
		echo "${shell##*/}"; [ "$(printenv SHELL)" = "$shell" ] && echo shells agree
		[[ :$(printenv PATH): == *:/usr/bin:* ]] && echo path is exported'
	#> names agree
	#> ids agree
	#> /workspace /workspace /workspace /workspace /workspace
	#> bash
	#> shells agree
	#> path is exported
}

case_the_connections_addresses_are_given() {
	ssh box 'echo "$SSH_CONNECTION"; echo "$SSH_CLIENT"; cat' < <(sleep 600) >out &
	await awk 'END { exit NR != 2 }' out
	read -r client server < <(ss -Htnp | awk -v pid="pid=$!," 'index($0, pid) { print $4, $5 }')
	sed "s/ ${client#*:} / CLIENT /; s/ ${server#*:}\$/ SERVER/" out
	#> 127.0.0.1 CLIENT 127.0.0.1 SERVER
	#> 127.0.0.1 CLIENT SERVER
}

case_nothing_is_set_that_was_not_asked_for() {
	ssh box 'env | cut -d= -f1 | grep -E "^(SSH_|TERM$|DISPLAY$|DEVGATE|GO[A-Z]+$)" | sort | xargs'
	#> SSH_CLIENT SSH_CONNECTION
}

case_only_locale_variables_are_taken_from_the_client() {
	ssh -o 'SetEnv LANG=C.UTF-8 LC_TIME=POSIX LC_OWN="a b=c" LC_EMPTY= LANGUAGE=sent XLC_ALL=sent lc_all=sent
		LD_PRELOAD=sent BASH_ENV=sent PATH=sent HOME=sent SSH_AUTH_SOCK=sent OTHER=sent' box 'env | grep -E "^(LANG|LC_)|=sent" | sort'
	#> LANG=C.UTF-8
	#> LC_EMPTY=
	#> LC_OWN=a b=c
	#> LC_TIME=POSIX
}

case_one_sessions_variables_do_not_reach_the_next() {
	master -o SendEnv=LC_OWN
	ssh -S ctl -o SetEnv=LC_OWN=first box 'echo "${LC_OWN-unset}"'
	ssh -S ctl box 'echo "${LC_OWN-unset}"'
	#> first
	#> unset
}

case_the_umask_is_022() {
	there 'umask; touch file; mkdir folder; stat -c %a file folder'
	#> 0022
	#> 644
	#> 755
}

case_no_signal_is_ignored_or_blocked() {
	# glibc's posix_spawn, as in make, leaves its own signals 32 and 33 ignored. Every server inherits that, sshd too.
	for terminal in -T -tt; do
		ssh $terminal box 'exec grep -E "^Sig(Blk|Ign)" /proc/self/status' | lines | xargs |
			while read -r _ blocked _ ignored; do printf 'blocked %x, ignored %x\n' $((16#$blocked)) $((16#$ignored & ~(3 << 31))); done
	done
	#> blocked 0, ignored 0
	#> blocked 0, ignored 0
}

case_only_three_descriptors_are_open() {
	for terminal in -T -tt; do ssh $terminal box 'ls -1 /proc/$$/fd; true' | lines | xargs; done
	#> 0 1 2
	#> 0 1 2
}

case_the_streams_block() {
	for terminal in -T -tt; do
		ssh $terminal box 'python3 -c "import os; print(*map(os.get_blocking, range(3)))"' | lines
	done
	#> True True True
	#> True True True
}

case_the_streams_are_pipes_that_open_by_name() {
	echo in | ssh box 'stat -Lc %F /dev/stdin /dev/stdout /dev/stderr | xargs; cat /dev/stdin >/dev/stdout; echo err >/dev/stderr' 2>err
	cat err
	#> fifo fifo fifo
	#> in
	#> err
}

case_a_command_leads_a_session_with_no_terminal() {
	ssh box 'read -r sid pgid tty nice < <(ps -o sid=,pgid=,tty=,ni= -p $$); echo $((sid == $$)) $((pgid == $$)) "$tty" $((nice - '"$server_nice"'))
		(: </dev/tty) 2>/dev/null || echo no /dev/tty'
	#> 1 1 ? 0
	#> no /dev/tty
}

case_the_usual_devices_and_temporary_folders_work() {
	ssh box 'stat -c %a /tmp; for folder in /tmp /var/tmp /dev/shm; do rm "$(mktemp -p $folder)" && echo $folder; done
		head -c 4 /dev/urandom >/dev/null && cat <(echo /dev/fd); getent hosts localhost >/dev/null && echo localhost'
	#> 1777
	#> /tmp
	#> /var/tmp
	#> /dev/shm
	#> /dev/fd
	#> localhost
}
