# shellcheck shell=sh source=/dev/null
# Reads the start-up files of an interactive login, and reports the environment however they end. The braces have all
# of it parsed before their aliases exist.
{
	_devgate_report() {
		trap - EXIT
		/bin/cat /proc/self/environ >/proc/self/fd/57 && /bin/sh -c echo >/proc/self/fd/57
	}
	trap _devgate_report EXIT
	trap 'exit' HUP
	if [ -n "${BASH_VERSION-}" ]; then
		# Only a subshell may become another program.
		eval 'exec() { [ "$BASHPID" = "$$" ] || builtin exec "$@"; }'
		_devgate_profile=~/.profile _devgate_rc=~/.bashrc
		if [ -r ~/.bash_login ]; then _devgate_profile=~/.bash_login; fi
		if [ -r ~/.bash_profile ]; then _devgate_profile=~/.bash_profile; fi
	else
		alias exec=:
		_devgate_profile=~/.profile _devgate_rc=
	fi
	# Most profiles read .bashrc themselves.
	if [ -n "$_devgate_rc" ] && grep -qs '^[^#]*\.bashrc' "$_devgate_profile"; then _devgate_rc=; fi
	if [ -r /etc/profile ]; then . /etc/profile; fi
	if [ -r "$_devgate_profile" ]; then . "$_devgate_profile"; fi
	if [ -z "${BASH_VERSION-}" ]; then _devgate_rc=${ENV-}; fi
	if [ -r "$_devgate_rc" ]; then . "$_devgate_rc"; fi
	if [ -n "${BASH_VERSION-}" ] && [ -r "${BASH_ENV-}" ]; then . "$BASH_ENV"; fi
	_devgate_report
}
