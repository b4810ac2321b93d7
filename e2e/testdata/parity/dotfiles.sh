# shellcheck shell=bash
# The files in the home directory that a login reads. Each case has the server to itself.
# parity: alone

case_a_login_shell_reads_the_profile_and_a_command_reads_bashrc() {
	trap 'ssh box rm .bash_profile .bashrc >/dev/null' EXIT
	ssh box 'echo "echo = profile" >.bash_profile; echo "echo = bashrc" >.bashrc'
	ssh -T box </dev/null | grep '^='
	ssh box true
	#> = profile
	#> = bashrc
}

case_ssh_rc_runs_before_each_session_in_a_shell_of_its_own() {
	trap 'ssh box rm .ssh/rc >/dev/null' EXIT
	ssh box 'mkdir -p .ssh; cat >.ssh/rc' <<-'RC'
		echo "rc in $PWD with ${SSH_CONNECTION:+a connection} and input [$(cat)]"
		export FROM_RC=1
		exit 3
	RC
	echo mine | status ssh box 'echo "${FROM_RC-unset} $(cat)"'
	ssh -tt box true | lines
	#> rc in /workspace with a connection and input []
	#> unset mine
	#> status 0
	#> rc in /workspace with a connection and input []
}

case_ssh_rc_gets_the_x11_cookie_in_place_of_xauth() {
	trap 'ssh box rm .ssh/rc >/dev/null' EXIT
	ssh box 'mkdir -p .ssh; rm -f .Xauthority; cat >.ssh/rc' <<-'RC'
		read -r protocol cookie && echo "$protocol ${#cookie} ${DISPLAY%%:*}"
	RC
	DISPLAY=127.0.0.1:$((port1 - 6000)) ssh -Y box 'test -e .Xauthority || echo no .Xauthority'
	#> MIT-MAGIC-COOKIE-1 32 localhost
	#> no .Xauthority
}

case_ssh_environment_is_not_read() {
	trap 'ssh box rm .ssh/environment' EXIT
	ssh box 'mkdir -p .ssh; echo FROM_FILE=1 >.ssh/environment'
	ssh box 'echo "${FROM_FILE-unset}"'
	#> unset
}
