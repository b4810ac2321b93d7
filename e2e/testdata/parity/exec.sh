# shellcheck shell=bash
# Commands without a terminal: statuses, streams and lifetimes.

case_the_status_is_the_commands_own() {
	for code in 0 1 42 254 255 256; do status ssh box "exit $code"; done
	#> status 0
	#> status 1
	#> status 42
	#> status 254
	#> status 255
	#> status 0
}

case_the_shell_reports_what_it_cannot_run() {
	status ssh box no-such-program 2>&1
	status ssh box /etc 2>&1
	status ssh box 'if then' 2>/dev/null
	#> bash: line 1: no-such-program: command not found
	#> status 127
	#> bash: line 1: /etc: Is a directory
	#> status 126
	#> status 2
}

case_the_command_reaches_the_shell_byte_for_byte() {
	ssh box $'printf %s \'a  "b" $c `d` \\e\n\xff\t\' | od -An -tx1 -w32'
	ssh box 'echo "$0 $#"; [ "$BASH_EXECUTION_STRING" ] && echo by -c'
	#>  61 20 20 22 62 22 20 24 63 20 60 64 60 20 5c 65 0a ff 09
	#> bash 0
	#> by -c
}

case_a_long_command_runs() {
	ssh box "printf %s $(head -c 100000 /dev/zero | tr '\0' x) | wc -c"
	#> 100000
}

case_stdout_and_stderr_stay_apart_and_get_nothing_added() {
	ssh box 'printf one; printf two >&2; printf three' >out 2>err
	echo "[$(<out)] [$(<err)] $(cat out err | wc -c)"
	#> [onethree] [two] 11
}

case_the_end_of_input_reaches_the_command() {
	printf 'c\na\nb' | ssh box sort | xargs
	status ssh -n box cat
	#> a b c
	#> status 0
}

case_all_bytes_pass_both_ways_on_both_streams() {
	head -c 9000000 /dev/urandom >sent
	there 'tee copy; cat copy >&2' <sent >out 2>err
	cmp sent out && cmp sent err && echo intact
	#> intact
}

case_output_is_not_held_back() {
	coproc ssh box 'while read -r word; do printf "%s;" "$word"; done'
	for word in one two three; do
		echo $word >&"${COPROC[1]}"
		read -r -d ';' answer <&"${COPROC[0]}"
		echo "$answer"
	done
	#> one
	#> two
	#> three
}

case_stderr_and_stdin_go_on_when_stdout_is_closed() {
	head -c 5000000 /dev/zero | ssh box 'exec >&-; cat >&2' 2>&1 | wc -c
	#> 5000000
}

case_output_goes_on_when_stdin_is_closed() {
	yes | ssh box 'exec <&-; sleep 0.3; seq 200000' | tail -n 1
	#> 200000
}

case_a_command_that_ignores_its_input_still_ends() {
	yes | status ssh box 'exit 3'
	status ssh box true < <(sleep 600)
	#> status 3
	#> status 0
}

case_the_status_waits_for_a_command_that_closed_all_its_streams() {
	status ssh box 'exec <&- >&- 2>&-; sleep 0.5; exit 9'
	#> status 9
}

case_a_late_reader_loses_nothing() {
	# This fits in the windows and pipes on the way, so the command has ended before anything is read.
	there 'head -c 2100000 /dev/zero; touch ended' | {
		await there 'test -e ended'
		sleep 2.5
		wc -c
	}
	#> 2100000
}

case_a_reader_that_goes_away_stops_the_command() {
	there 'seq inf; echo $? >status' | head -n 2
	await there 'test -s status'
	there 'cat status'
	#> 1
	#> 2
	#> 141
}

case_the_session_lasts_while_a_child_holds_its_output() {
	status ssh box '{ sleep 0.7; echo child; } & echo parent; exit 4'
	#> parent
	#> child
	#> status 4
}

case_a_detached_process_outlives_the_connection() {
	there '{ until [ -e go ]; do sleep 0.05; done; echo survived >answer; } </dev/null >/dev/null 2>&1 &'
	sleep 0.5
	there 'touch go; until [ -s answer ]; do sleep 0.05; done; cat answer'
	#> survived
}

case_a_cut_connection_ends_input_but_sends_no_signal() {
	ssh box "mkdir $dir; cd $dir; trap 'echo signal >>seen' HUP TERM; echo up; cat; sleep 1; echo eof >>seen" < <(sleep 600) >out &
	await test -s out
	kill -KILL $!
	await there 'grep eof seen'
	there 'cat seen'
	#> eof
}

case_a_cut_connection_breaks_the_output_pipe() {
	ssh box "mkdir $dir; cd $dir; (while echo more; do sleep 0.05; done); echo \$? >status" >out &
	await test -s out
	kill -KILL $!
	await there 'test -s status'
	there 'cat status'
	#> 141
}

case_death_by_a_signal_is_no_exit_status() {
	for signal in KILL TERM SEGV; do
		ssh -v box "ulimit -c 0; kill -$signal \$\$" 2>log
		echo "$? $(grep -o 'rtype exit-[a-z]*' log)"
	done
	#> 255 rtype exit-signal
	#> 255 rtype exit-signal
	#> 255 rtype exit-signal
}

case_killing_the_process_group_spares_other_sessions() {
	master
	ssh -S ctl box 'echo up; cat' < <(await test -e killed && echo unharmed) >out &
	await test -s out
	status ssh -S ctl box 'kill -KILL 0'
	touch killed
	wait $!
	cat out
	#> status 255
	#> up
	#> unharmed
}

case_a_stopped_command_has_not_ended() {
	status ssh box '{ until grep -q "^State:.T" /proc/$$/status; do sleep 0.05; done; sleep 0.2; kill -CONT $$; } & kill -STOP $$; echo resumed'
	#> resumed
	#> status 0
}

case_orphans_are_reaped() {
	ssh box 'pid=$(sleep 0.1 >/dev/null & echo $!); while [ -e /proc/$pid ]; do sleep 0.05; done; echo reaped'
	#> reaped
}

case_a_shell_without_a_terminal_is_a_login_shell_that_reads_stdin() {
	printf '%s\n' 'echo "= $0"' 'shopt -q login_shell && echo = login' 'echo "= $(tty)"' 'exit 6' | ssh -T box | grep '^='
	echo "status ${PIPESTATUS[1]}"
	ssh box 'shopt -q login_shell || echo a command is not'
	#> = -bash
	#> = login
	#> = not a tty
	#> status 6
	#> a command is not
}

case_an_unknown_subsystem_is_refused() {
	status ssh -s box no-such-subsystem 2>err
	grep -o 'subsystem request failed' err
	#> status 255
	#> subsystem request failed
}
