# shellcheck shell=sh
# Has the shape of the script that Remote-SSH writes to the shell's stdin. The client acts on each marker while the
# script waits, so output that was held back would stall both.
echo "replay: running"
mkdir -p "$HOME/.vscode-server" && cd "$HOME/.vscode-server" || exit
if [ ! -x server.py ]; then
	echo "replay:trigger_server_download"
	until [ -e server.tar.gz.done ]; do sleep 0.05; done
	tar -xf server.tar.gz --no-same-owner || exit
fi
if [ ! -e "$HOME/editor.port" ]; then
	# With neither nohup nor setsid: a session without a terminal hangs up nothing.
	./server.py serve >log 2>&1 </dev/null &
	until [ -e "$HOME/editor.port" ]; do sleep 0.05; done
fi
echo "replay: start"
echo "listeningOn==127.0.0.1:$(cat "$HOME/editor.port")=="
echo "replay: end"
