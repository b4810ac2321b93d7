listen: 127.0.0.1:2222
public_address: dev.example.com:22
state_dir: /var/lib/devgate
authorized_keys: authorized_keys
revoked_keys: revoked.krl
host_certificate: host_key-cert.pub
keepalive: 30s
drain_timeout: 10s
metrics_listen: 127.0.0.1:9122
traces_endpoint: http://localhost:4318
proxy_protocol_from: [10.0.0.5, 10.1.0.0/24]
grants:
  - {path: ./data, write: false, owners: ["*"]}
backends:
  gvisor:
    type: docker
    host: unix:///var/run/docker.sock
    runtime: runsc
  local:
    isolation: bubblewrap
  big:
    type: ssh
    address: build.example.com:22
    user: dev
    identity_file: id
    known_hosts: known_hosts
  cluster:
    type: kubernetes
    kubeconfig: kubeconfig
    namespace: devgate-boxes
    storage_class: fast
templates:
  default:
    backend: docker
    image: python:3.13
    env:
      TZ: UTC
    resources: {cpus: 2, memory: 4GiB, pids: 4096}
    network: {mode: proxy, allow: ["*", git.corp.example]}
    workspace:
      task.md: {content: "Review the repo.", mode: "0644"}
      out: {dir: true, owner: analyst}
      samples: {local: ./data/samples}
      repo: {git: "https://example.com/team/app.git", ref: main}
      shared: {bind: ./data}
    workdir: repo
    users: [{name: analyst, groups: [data]}]
    setup: ["make -C repo deps"]
    before_stop: ["git -C repo push"]
    idle_stop: 30m
    delete_after: 90d
    warm: 1
    images: ["python:*"]
models:
  default:
    base_url: https://api.openai.com/v1
    api_key_env: OPENAI_API_KEY    # the variable that holds the key
    model: gpt-5.1
    context_window: 400000
    price: {input: 1.25, cached_input: 0.125, output: 10}    # per million tokens
  ollama:
    base_url: http://localhost:11434/v1
    model: qwen3-coder
agents:
  default:
    instructions: Run the tests before you finish.
    max_turns: 100
    tools: all
    run_as: analyst
    approve: [exec_command, apply_patch]
    allow_commands: [ls, git status]
    memory: false
    skills: [./skills]
    mcp_servers:
      browser: {command: npx, args: [-y, "@playwright/mcp"]}
      tracker: {runs_in: gateway, url: "https://tracker.example/mcp", token_from: TRACKER_TOKEN}
limits: {boxes: 100, running_boxes: 20, runs: 10, tokens_per_day: 0, snapshot_ttl: 7d}
owners:
  saas: {limits: {boxes: 10000}, templates: [default]}
secrets:
  github: {host: github.com, basic: x-access-token, value_env: GITHUB_TOKEN, owners: [ci]}
audit: {max_size: 100MiB, keep: 10, record_terminals: false}
