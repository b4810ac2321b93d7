# shellcheck shell=sh disable=SC2016

# The commands of a pipeline get the $? and the -e that they would have had, and none of these descriptors.
_pipe_begin() { _pipe_was=$? _pipe_flags=$-; set +e; };
_pipe_enter() {
	exec 8>&- 9>&-;
	case $_pipe_flags in *e*) set -e ;; esac;
	return "$_pipe_was";
};

# A reader such as head leaves early. Its writer gets some time and room to end by itself, so that its true status counts.
# After that it is either still writing, or quiet. It also counts as quiet where these programs are missing.
_pipe_finish() {
	echo "reader=$1" >&8;
	[ "$1" = 0 ] || return 0;
	{
		timeout 5 head -c 16777216;
		timeout 2 sh -c 'read -r line || exit 42';
	} >/dev/null 2>&1 8>&- 9>&-;
	case $? in 42) ;; 0) echo rest=writing ;; *) echo rest=quiet ;; esac >&8;
};

# A writer that ends before that was not cut short, even if something that it started is still writing.
_pipe_report() { echo "writer=$1" 'cut=$rest' >&8; };

# Programs report a closed pipe with all kinds of statuses. Of a quiet one, only SIGPIPE shows that it was cut short.
_pipe_judge() {
	writer=1 reader=1 rest=none cut=none;
	while IFS= read -r line; do eval "$line"; done;
	[ "$reader" = 0 ] || return "$reader";
	case $cut/$writer in writing/* | quiet/141) return 0 ;; esac;
	return "$writer";
};
