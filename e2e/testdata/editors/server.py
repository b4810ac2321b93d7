#!/usr/bin/env python3
"""Stands in for an editor's server. To each connection it sends a line that identifies this run of it, then echoes.

version   succeeds
serve     listens on ~/editor.sock and on a port of 127.0.0.1, which it writes to ~/editor.port
proxy     starts a server unless one runs, and joins stdin and stdout to it
"""

import os
import socket
import subprocess
import sys
import threading
import time

SOCKET = os.path.expanduser("~/editor.sock")
PORT_FILE = os.path.expanduser("~/editor.port")


def echo(conn, identity):
    with conn:
        conn.sendall(identity)
        while data := conn.recv(65536):
            conn.sendall(data)


def accept(listener, identity):
    while True:
        threading.Thread(target=echo, args=(listener.accept()[0], identity)).start()


def serve():
    identity = os.urandom(8).hex().encode() + b"\n"
    on_socket = socket.create_server(SOCKET, family=socket.AF_UNIX)
    on_port = socket.create_server(("127.0.0.1", 0), backlog=1024)
    with open(PORT_FILE + ".new", "w") as file:
        print(on_port.getsockname()[1], file=file)
    os.rename(PORT_FILE + ".new", PORT_FILE)
    threading.Thread(target=accept, args=(on_socket, identity)).start()
    accept(on_port, identity)


def proxy():
    if not os.path.exists(PORT_FILE):
        null = subprocess.DEVNULL
        subprocess.Popen([sys.argv[0], "serve"], stdin=null, stdout=null, stderr=null)
    while not os.path.exists(PORT_FILE):
        time.sleep(0.02)
    os.execvp("socat", ["socat", "STDIO", "UNIX-CONNECT:" + SOCKET])


{"version": lambda: print("1.0"), "serve": serve, "proxy": proxy}[sys.argv[1]]()
