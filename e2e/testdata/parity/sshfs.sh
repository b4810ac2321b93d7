# shellcheck shell=bash
# A mounted folder, which depends on the order of sftp's effects.
# parity: fuse

mount_far() {
	there true
	mkdir mount
	sshfs -f -o auto_unmount,dir_cache=no,attr_timeout=0,entry_timeout=0 "box:$dir" mount &
	trap 'cd /; fusermount3 -uz "$HOME/mount"' EXIT
	await mountpoint mount
	cd mount || exit
}

case_appending_goes_to_the_true_end() {
	mount_far
	exec {log}>>log
	echo near >&$log
	sync log
	there 'echo far >>log'
	echo near again >&$log
	exec {log}>&-
	there 'cat log'
	#> near
	#> far
	#> near again
}

case_modes_times_and_sizes_are_set() {
	mount_far
	mkdir -m 710 folder
	(umask 077 && seq 1000 >file)
	truncate -s 4 file
	touch -d @1234567890 file
	truncate -s 5G sparse
	echo end >>sparse
	there 'stat -c %a folder; stat -c "%a %s %Y" file; stat -c %s sparse; tail -c 4 sparse; rm sparse'
	#> 710
	#> 600 4 1234567890
	#> 5368709124
	#> end
}

case_a_file_is_replaced_as_editors_do_it() {
	mount_far
	echo old >file
	seq 200000 >file.new
	mv file.new file
	there 'ls; tail -n 1 file'
	#> file
	#> 200000
}
