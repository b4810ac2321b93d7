# shellcheck shell=sh source=/dev/null
# devgate rewrites this file. It stands in for the .profile with which a machine's users start.
export LANG="${LANG:-C.UTF-8}"
if [ -z "${_devgate_login-}" ] && [ ! -e ~/.profile ] && [ ! -e ~/.bash_profile ] && [ ! -e ~/.bash_login ]; then
	# A .bashrc may read this file in turn.
	_devgate_login=1
	if [ -n "${BASH_VERSION-}" ] && [ -n "${PS1-}" ] && [ -z "${DEVGATE_READING_STARTUP-}" ] && [ -r ~/.bashrc ]; then . ~/.bashrc; fi
	if [ -d ~/bin ]; then PATH=~/bin:$PATH; fi
	if [ -d ~/.local/bin ]; then PATH=~/.local/bin:$PATH; fi
fi
