# shellcheck shell=bash
# Sessions with a terminal.

# typed PROMPT KEYS... writes each KEYS, a printf format, once the file `out` has the PROMPT before it.
typed() {
	while (($#)); do
		await grep -q "$1" out
		printf %b "$2"
		shift 2
	done
	sleep 600
}

case_the_terminal_is_the_commands_own() {
	ssh -tt box '[ "$(tty)" = "$SSH_TTY" ] && echo "${SSH_TTY%/*}"
		[ "$SSH_TTY" = "/dev/$(ps -o tty= -p $$)" ] && echo controlling
		read -r sid foreground < <(ps -o sid=,tpgid= -p $$); echo $((sid == $$)) $((foreground == $$))
		[ -O "$SSH_TTY" ] && echo owned; echo by name >"$SSH_TTY"; echo by alias >/dev/tty
		stat -c %A "$SSH_TTY" | cut -c 1-5,7-' | lines
	#> /dev/pts
	#> controlling
	#> 1 1
	#> owned
	#> by name
	#> by alias
	#> crw------
}

case_term_is_the_clients() {
	for term in xterm-256color dumb 'no such'; do TERM=$term ssh -tt box printenv TERM | lines; done
	#> xterm-256color
	#> dumb
	#> no such
}

case_the_status_is_the_commands_own() {
	status ssh -tt box 'exit 17'
	status ssh -tt box 'kill -TERM $$'
	#> status 17
	#> status 255
}

case_stderr_goes_to_the_terminal() {
	ssh -tt box 'echo out; echo err >&2' 2>err | lines
	wc -c <err
	#> out
	#> err
	#> 0
}

case_the_last_output_is_never_lost() {
	ssh -tt box seq 150000 | lines | cmp - <(seq 150000) && echo whole
	master
	for _ in {1..40}; do ssh -S ctl -tt box 'echo last' | lines; done | uniq -c | xargs
	#> whole
	#> 40 last
}

case_only_the_terminal_changes_line_ends() {
	ssh -tt box 'printf "1\n"; stty -onlcr; printf "2\n"; stty raw; printf "3\r\377\n"' | od -An -c | xargs -0 printf %s | tr -s ' '
	#>  1 \r \n 2 \n 3 \r 377 \n
}

case_a_raw_terminal_passes_every_byte() {
	head -c 300000 /dev/urandom >sent
	there -tt -e none 'stty raw -echo; echo ready; head -c 300000 >got' < <(await grep -q ready out && cat sent) >out
	there 'cat got' | cmp - sent && echo intact
	#> intact
}

case_without_a_near_terminal_the_modes_are_the_kernels() {
	ssh -tt box 'stty size; stty -a' | lines
	#> 0 0
	#> speed 38400 baud; rows 0; columns 0; line = 0;
	#> ...
}

case_the_near_terminals_modes_and_size_are_copied() {
	in_terminal 'stty 9600 rows 33 cols 111 erase ^H intr ^X eof undef kill ^K werase ^A -echoe -ixon ixany iutf8 -icrnl tostop noflsh
		ssh -t box stty -a' | lines >modes
	head -n 2 modes
	grep -owE -- '-?(echoe|ixon|ixany|iutf8|icrnl|tostop|noflsh)' modes | xargs
	cat modes
	#> speed 9600 baud; rows 33; columns 111; line = 0;
	#> intr = ^X; quit = ^\; erase = ^H; kill = ^K; eof = <undef>; eol = <undef>; eol2 = <undef>; swtch = <undef>;
	#> -icrnl -ixon ixany iutf8 -echoe noflsh tostop
	#> ...
}

case_a_resize_arrives_with_its_signal() {
	cat >far <<-'FAR'
		trap 'resized=1' WINCH
		stty size
		until [ "$resized" ] && [ "$(stty size)" = "50 132" ]; do sleep 0.05; done
		echo "now $(stty size)"
	FAR
	in_terminal 'tty >near; stty rows 20 cols 70; ssh -t box "$(cat far)"' >out &
	await grep -q '20 70' out
	stty -F "$(<near)" rows 50 cols 132
	wait $!
	lines <out
	#> 20 70
	#> now 50 132
}

case_control_keys_act() {
	ssh -tt box 'stty -echo; trap "echo interrupted; again=1" INT; echo first; until [ "$again" ]; do sleep 0.05; done; echo second; cat' \
		< <(typed first '\003' second 'abX\177c\n\004') >out
	lines <out
	#> first
	#> interrupted
	#> second
	#> abc
}

case_the_end_of_input_is_not_passed_to_a_terminal() {
	ssh -tt box 'read -r -t 1; echo "$(($? > 128)) timed out"' </dev/null | lines
	#> 1 timed out
}

case_an_interactive_shell_has_job_control() {
	ssh -tt box >out < <(
		echo 'sh -c "echo job-\$((1 + 1)); exec sleep 600"'
		typed job-2 '\032' Stopped 'kill -9 %1; while jobs %1 >/dev/null 2>&1; do sleep 0.05; done; echo; echo "= $0 $- $(shopt -q login_shell && echo login)"; exit 8\n'
	)
	echo "status $?"
	lines <out | grep -a '^= '
	#> status 8
	#> = -bash himBHs login
}

case_a_cut_connection_hangs_up() {
	ssh -tt box "mkdir $dir; cd $dir; trap 'echo HUP >seen; exit' HUP; echo up; while :; do sleep 0.05; done" >out &
	await test -s out
	kill -KILL $!
	await there 'test -s seen'
	there 'cat seen'
	#> HUP
}

case_a_closed_channel_hangs_up_while_the_connection_lasts() {
	master
	ssh -S ctl -tt box 'echo $$; exec sleep 600' >out &
	await grep -q '[0-9]' out
	kill $!
	ssh -S ctl box "while kill -0 $(lines <out) 2>/dev/null; do sleep 0.05; done; echo ended"
	#> ended
}

case_the_session_ends_with_its_shell_and_nohup_survives() {
	status there -tt 'trap "" HUP; { until [ -e go ]; do sleep 0.05; done; echo survived >answer; } & exit 2'
	there 'touch go; until [ -s answer ]; do sleep 0.05; done; cat answer'
	#> status 2
	#> survived
}

case_the_status_waits_for_a_command_that_closed_its_terminal() {
	status ssh -tt box 'trap "" HUP; exec <&- >&- 2>&-; sleep 0.5; exit 5'
	#> status 5
}
