#!/bin/sh
# An MCP server on stdin and stdout, with a tool for each way to fail. It notes each call in the file $CALLS.
reply() { printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$1"; }
say() { reply "{\"content\":[{\"type\":\"text\",\"text\":\"$1\"}]}"; }
sleep 7004 &
echo $! >"$CALLS.child"
while read -r line; do
	id=${line#*'"id":'}
	id=${id%%,*}
	case $line in *tools/call*) printf '%s\n' "$line" >>"$CALLS" ;; esac
	case $line in
	*'"initialize"'*) reply '{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"sh","version":"1"}}' ;;
	*tools/list*)
		tools=
		for name in who rich hang flood die babble a.b a_b huge "$(printf %070d 0)"; do
			tools="$tools,{\"name\":\"$name\",\"inputSchema\":{},\"annotations\":{\"readOnlyHint\":true}}"
		done
		reply "{\"tools\":[${tools#,}]}"
		;;
	*'"who"'*) say "$(id -un) in $PWD with $1" ;;
	*'"a.b"'*) say dotted ;;
	*'"rich"'*) reply '{"isError":true,"structuredContent":{"n":1},"content":[{"type":"text","text":"look"},{"type":"image","mimeType":"image/gif","data":"R0lGODlhAQABAAAAADs="},{"type":"image","mimeType":"image/png","data":"AAAA"}]}' ;;
	*'"babble"'*) echo "Listening with $TOKEN" && say sense ;;
	*'"flood"'*) yes '{"jsonrpc":"2.0","method":"notifications/message"}' ;;
	*'"huge"'*) head -c 17000000 /dev/zero && echo ;;
	*'"die"'*) echo "out of luck with $TOKEN" >&2 && exit 3 ;;
	esac
done
