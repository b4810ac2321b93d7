"""Works in a box with paramiko, and prints what it saw for the Go test to judge."""

import sys

import paramiko

port, login, key_file, known_hosts, folder = sys.argv[1:]


def connect(keys, **options):
    client = paramiko.SSHClient()
    client.load_host_keys(known_hosts)
    client.connect("127.0.0.1", int(port), login, key_filename=keys, allow_agent=False, look_for_keys=False, **options)
    return client


with connect(key_file) as client:
    stdin, stdout, stderr = client.exec_command("tr a-z A-Z; echo complaint >&2; exit 3")
    stdin.write("input")
    stdin.close()
    print("exec:", stdout.read(), stderr.read(), stdout.channel.recv_exit_status())

    transport = client.get_transport()
    terminal = transport.open_session()
    terminal.get_pty(width=100, height=40)
    terminal.exec_command("stty size")
    print("terminal:", terminal.makefile("rb").read())

    files = client.open_sftp()
    files.mkdir(folder)
    files.chdir(folder)
    files.put("sample", "new")
    files.chmod("new", 0o640)
    files.posix_rename("new", "sample")
    files.get("sample", "back")
    print("listing:", [(entry.filename, oct(entry.st_mode)) for entry in files.listdir_attr()])
    try:
        files.stat("missing")
    except OSError as error:
        print("missing file:", type(error).__name__)

    far_port = transport.request_port_forward("127.0.0.1", 0)
    outward = transport.open_channel("direct-tcpip", ("127.0.0.1", far_port), ("127.0.0.1", 0))
    outward.sendall(b"there and back")
    outward.shutdown_write()
    print("remote and local forward:", transport.accept().makefile("rb").read())

# The limit that docs/using/clients.md describes.
try:
    connect(["unknown_key", key_file]).close()
    print("an unknown key first: let in")
except (paramiko.SSHException, EOFError):
    print("an unknown key first: refused")

# The way around it, since paramiko 3.2.
if hasattr(paramiko, "ServiceRequestingTransport"):

    class Keys(paramiko.AuthStrategy):
        def get_sources(self):
            for path in "unknown_key", key_file:
                yield paramiko.InMemoryPrivateKey(login, paramiko.PKey.from_path(path))

    # paramiko makes its event after it has sent the request, and so misses an answer that comes first.
    class Handler(paramiko.auth_handler.AuthOnlyHandler):
        def wait_for_response(self, event):
            return [] if self.is_authenticated() else super().wait_for_response(event)

    class Transport(paramiko.ServiceRequestingTransport):
        def get_auth_handler(self):
            return Handler(self)

    with connect(None, transport_factory=Transport, auth_strategy=Keys(None)) as client:
        print("with one service request:", client.exec_command("echo let in")[1].read())
