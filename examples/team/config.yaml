# A gateway for a team and its CI. It needs Docker, OPENAI_API_KEY, and a GitHub token in GITHUB_TOKEN.
listen: 0.0.0.0:2222
public_address: dev.example.com:2222
state_dir: state
authorized_keys: authorized_keys

templates:
  default:
    backend: docker
    resources: {cpus: 2, memory: 4GiB, pids: 4096}
    # Public hosts alone. Add the private ones that boxes need, by name.
    network: {mode: proxy, allow: ["*"]}
    workspace:
      AGENTS.md: {content: "Run the tests before you finish. Work on a branch.\n"}
    idle_stop: 1h
    delete_after: 90d

agents:
  default:
    approve: ["exec_command:git push"]
    subagents: [reviewer]
    skills: [skills]
  reviewer:
    description: Reads a change and lists its faults. It edits nothing.
    tools: [read_file, ls, glob, grep]

# CI's boxes can use the token, and cannot read it. People add their own with `secret set`.
secrets:
  github: {host: github.com, basic: x-access-token, value_env: GITHUB_TOKEN, owners: [ci]}

limits: {boxes: 20, running_boxes: 5, runs: 3, tokens_per_day: 20_000_000, snapshots: 50}
owners:
  ci: {limits: {boxes: 100, running_boxes: 20, runs: 20}}
