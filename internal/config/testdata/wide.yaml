# The main keys of most sections, together. The gateway and its schema must both take this file.
listen: 127.0.0.1:2222
public_address: dev.example.com:22
state_dir: /var/lib/devgate
authorized_keys: authorized_keys
metrics_listen: 127.0.0.1:9122
grants:
  - {path: ./data, write: false, owners: ["*"]}

backends:
  docker: {type: docker, host: "unix:///var/run/docker.sock", runtime: runc}
  local: {type: local, isolation: bubblewrap}
  big: {type: ssh, address: "build.example.com:22", user: dev, identity_file: id, known_hosts: known_hosts}
  cluster: {type: kubernetes, kubeconfig: kubeconfig, namespace: devgate, storage_class: fast}

templates:
  default:
    backend: docker
    image: python:3.13
    user: root
    users: [{name: analyst, groups: [data]}]
    env: {TZ: UTC}
    resources: {cpus: 2, memory: 4GiB, pids: 4096, disk: 20GiB}
    network: {mode: proxy, allow: ["*", git.corp.example]}

    idle_stop: 30m
    delete_after: never
    warm: 1
    workdir: repo
    workspace:
      task.md: {content: "Review the repo.", mode: "0644"}
      out: {dir: true, owner: analyst}
      data: {local: ./data/samples}
      repo: {git: "https://example.com/team/app.git", ref: main, subpath: server}
      shared: {bind: ./data}
    setup: ["make -C repo deps"]
    before_stop: []
    snapshot_exclude: [.cache, .vscode-server]

models:
  default:
    base_url: https://api.openai.com/v1
    api_key_env: OPENAI_API_KEY
    model: gpt-5.1
    api: responses
    context_window: 400000
    price: {input: 1.25, output: 10}

agents:
  default:
    model: default
    instructions: ""
    tools: all
    run_as: root
    approve: []
    max_turns: 100
    memory: false
    skills: []
    mcp_servers: {}
    hooks: {}
    subagents: []
    handoffs: []

limits: {boxes: 100, running_boxes: 20, runs: 10, tokens_per_day: 0, snapshot_ttl: 168h}
owners:
  saas: {limits: {boxes: 10000}, templates: [default]}
