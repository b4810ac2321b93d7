# shellcheck shell=bash
# sftp, and the programs that move files.

case_sftp_starts_in_the_home_directory() {
	printf '@pwd\n@cd /tmp\n@cd\n@pwd\n' | sftp -b - box
	#> Remote working directory: /workspace
	#> Remote working directory: /workspace
}

case_sftp_offers_opensshs_extensions() {
	sftp -vv -b /dev/null box 2>&1 | lines | sed -n 's/.*Server supports extension "\([a-z-]*\).* revision /\1 /p' | sort
	#> copy-data 1
	#> expand-path 1
	#> fstatvfs 2
	#> fsync 1
	#> hardlink 1
	#> limits 1
	#> lsetstat 1
	#> posix-rename 1
	#> statvfs 2
	#> users-groups-by-id 1
}

case_sftp_resumes_both_ways() {
	head -c 700000 /dev/urandom >whole
	head -c 12345 whole | tee start >back
	there true
	batch 'put start file' 'reput whole file' 'reget file back' >/dev/null
	cmp whole back && echo intact
	#> intact
}

case_sftp_syncs_copies_and_overwrites() {
	seq 99999 >long
	echo short >short
	there true
	batch 'put -f long one' 'cp one two' 'put short one'
	there 'cat one; tail -n 1 two'
	#> short
	#> 99999
}

case_sftp_makes_links_as_written() {
	there 'echo text >file'
	batch 'ln -s ../not/there soft' 'ln file hard'
	there 'readlink soft; stat -c %h file'
	#> ../not/there
	#> 2
}

case_sftp_resolves_links_when_it_changes_folder() {
	there 'mkdir -p real/inner; ln -s real/inner link'
	batch 'cd link' pwd 'cd ..' pwd | sed "s,$dir,DIR,"
	#> Remote working directory: DIR/real/inner
	#> Remote working directory: DIR/real
}

case_sftp_removes_only_what_the_command_is_for() {
	there 'mkdir empty full; touch file full/inner'
	batch 'rmdir file' 'rm empty' 'rmdir full' 'rm missing' 'mkdir file' | sed 's/.*: //'
	there 'find . -mindepth 1 | sort | xargs'
	#> No such file or directory
	#> Failure
	#> Failure
	#> No such file or directory
	#> Failure
	#> ./empty ./file ./full ./full/inner
}

case_sftp_renames_over_a_file_only_the_posix_way() {
	there 'echo one >one; echo two >two'
	batch 'rename -l one two' | sed 's/.*: //'
	there 'cat two'
	batch 'rename one two'
	there 'cat two; ls'
	#> Failure
	#> two
	#> one
	#> two
}

case_sftp_applies_modes_and_the_umask() {
	touch open private
	chmod 777 open
	chmod 600 private
	there true
	batch 'put open' 'put private' 'put -p open kept' 'mkdir folder' 'put private changed' 'chmod 2751 changed'
	there 'stat -c "%n %a" *' | xargs
	#> changed 2751 folder 755 kept 777 open 755 private 600
}

case_sftp_lists_as_ls_does() {
	there 'mkdir list; cd list; printf 12345 >file; ln -s file link; mkfifo pipe; TZ=UTC touch -h -d "2001-02-03 12:00" *'
	batch 'ls -l list' | sed "s/$(ssh -n box id -un) *$(ssh -n box id -gn) */USER GROUP /"
	#> -rw-r--r--    ? USER GROUP 5 Feb  3  2001 list/file
	#> lrwxrwxrwx    ? USER GROUP 4 Feb  3  2001 list/link
	#> prw-r--r--    ? USER GROUP 0 Feb  3  2001 list/pipe
}

case_sftp_lists_a_large_folder_and_the_disk() {
	there 'seq 3000 | xargs touch'
	batch 'ls -1' | sort -n | cmp - <(seq 3000) && echo all
	batch df | awk 'NR == 2 { print $1 }' | cmp - <(there -n 'df -k --output=size . | tail -n 1 | tr -d " "') && echo same size
	#> all
	#> same size
}

case_scp_keeps_a_tree_in_both_protocols() {
	mkdir -p 'tree/a folder/empty'
	head -c 2500000 /dev/urandom >'tree/a folder/large'
	touch tree/nothing tree/$'caf\xe9' tree/'-$(x) *'
	chmod 604 tree/nothing
	find tree -exec touch -d @1234567890 {} +
	describe() { (cd "$1" && find . -printf '%p %m %T@\n' | sort); }
	there true
	for protocol in s O; do
		scp -$protocol -rp tree "box:$dir/$protocol" && scp -$protocol -rp "box:$dir/$protocol" $protocol
		diff -r tree $protocol && diff <(describe tree) <(describe $protocol) && echo intact
	done
	#> intact
	#> intact
}

case_scp_expands_the_home_directory_and_patterns() {
	there 'touch a.txt b.txt c.log'
	for protocol in s O; do
		mkdir $protocol
		scp -$protocol "box:~/${dir##*/}/*.txt" $protocol
		echo $protocol/*
		status scp -$protocol "box:$dir/missing" . 2>err
		grep -o 'No such file or directory' err
	done
	#> s/a.txt s/b.txt
	#> status 1
	#> No such file or directory
	#> O/a.txt O/b.txt
	#> status 1
	#> No such file or directory
}

case_rsync_mirrors_changes() {
	mkdir -p tree/inner
	seq 300000 >tree/inner/large
	touch tree/gone
	ln -s inner/large tree/link
	rsync -rlpt tree/ "box:$dir"
	rm tree/gone
	echo more >>tree/inner/large
	rsync -rlptz --delete tree/ "box:$dir"
	rsync -rlpt "box:$dir/" back
	diff -r --no-dereference tree back && echo intact
	#> intact
}

case_git_pushes_and_clones() {
	there 'git init --quiet --bare --initial-branch trunk'
	git init --quiet --initial-branch trunk work
	git -C work -c user.name=Test -c user.email=test@example.com commit --quiet --allow-empty --message first
	git -C work push --quiet "box:${dir##*/}" trunk
	git clone --quiet "ssh://box$dir" clone
	git -C clone log --format=%s
	#> first
}
