# Tetragon reports executions and exits without a policy. List each service's program in `values`.
apiVersion: cilium.io/v1alpha1
kind: TracingPolicy
metadata:
  name: keenwatch
spec:
  kprobes:
    - call: security_file_permission
      syscall: false
      args:
        - {index: 0, type: file}
        - {index: 1, type: int}
      selectors: &services
        - matchBinaries:
            - {operator: In, values: [/usr/sbin/nginx], followChildren: true}
    - call: security_path_truncate
      syscall: false
      args:
        - {index: 0, type: path}
      selectors: *services
    - call: tcp_connect
      syscall: false
      args:
        - {index: 0, type: sock}
      selectors: *services
