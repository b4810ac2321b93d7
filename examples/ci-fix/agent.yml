# Copy this to .github/workflows/. devgate's docs/using/ci.md lists the secret and the variables that it needs.
name: agent
on:
  workflow_dispatch:
    inputs:
      task:
        description: What the agent is to do
        required: true
permissions:
  contents: read
defaults:
  run:
    shell: bash
jobs:
  agent:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false # keeps the job's token out of the upload

      - name: Set up ssh
        env:
          HOST: ${{ vars.DEVGATE_HOST }}
          PORT: ${{ vars.DEVGATE_PORT }}
          HOST_KEY: ${{ vars.DEVGATE_HOST_KEY }}
          KEY: ${{ secrets.DEVGATE_KEY }}
        run: |
          cd "$RUNNER_TEMP"
          umask 077
          mkdir result
          printf '%s\n' "$KEY" > key
          printf 'devgate %s\n' "$HOST_KEY" > known_hosts
          cat > ssh_config <<EOF
          Host devgate
            HostName $HOST
            Port ${PORT:-22}
            User agent+ci-$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT
            IdentityFile "$PWD/key"
            IdentitiesOnly yes
            HostKeyAlias devgate
            UserKnownHostsFile "$PWD/known_hosts"
            StrictHostKeyChecking yes
            BatchMode yes
            ConnectTimeout 30
            ServerAliveInterval 30
          EOF

      - name: Upload the checkout
        run: |
          ssh -F "$RUNNER_TEMP/ssh_config" devgate box create --ttl 2h
          tar -cz . | ssh -F "$RUNNER_TEMP/ssh_config" devgate \
            exec --stdin 'mkdir -p ~/repo && tar -xz --no-same-owner -C ~/repo'

      - name: Run the agent
        env:
          TASK: ${{ inputs.task }}
        run: |
          exec ssh -F "$RUNNER_TEMP/ssh_config" devgate \
            run --cwd repo --timeout 30m --check make test -- "$TASK" > "$RUNNER_TEMP/result/answer.md"

      - name: Download the changes
        if: ${{ !cancelled() }}
        run: ssh -F "$RUNNER_TEMP/ssh_config" devgate runs diff last > "$RUNNER_TEMP/result/changes.patch"

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: agent
          path: ${{ runner.temp }}/result

      - name: Remove the box
        if: always()
        run: ssh -F "$RUNNER_TEMP/ssh_config" devgate box rm --force
