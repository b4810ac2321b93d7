- hosts: all
  gather_facts: false
  tasks:
    - ansible.builtin.shell: mkdir {{ dir }} && echo $SSH_CONNECTION && exit 3
      register: probe
      failed_when: probe.rc != 3
    - ansible.builtin.copy:
        content: "status {{ probe.rc }} from {{ probe.stdout }}\n"
        dest: "~/{{ dir }}/report"
        mode: "0640"
