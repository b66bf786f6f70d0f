# The random Pods and policies of promise.rs are merged from these parts, which are chosen to collide.
classes:
  PriorityClass/standard: {value: 1000}
  PriorityClass/patient: {value: 10, preemptionPolicy: Never}
  RuntimeClass/plain: {handler: runc}
  RuntimeClass/sandbox:
    handler: gvisor
    overhead: {podFixed: {cpu: 100m, memory: 50Mi}}
    scheduling: {nodeSelector: {pool: sandbox}, tolerations: [{key: sandbox, operator: Exists}]}

# Each of these has a LimitRange's limits, and what a Pod needs in order to be accepted under them.
ranges:
  - {limits: [], pod: {}}
  - limits: [{type: Container, max: {cpu: 500m}, min: {memory: 32Mi}, default: {cpu: 200m}, defaultRequest: {cpu: 100m}}]
    pod: {}
  - limits: [{type: Pod, max: {memory: 300Mi}, min: {cpu: 10m}}]
    pod: {container: {resources: {requests: {cpu: 10m}, limits: {memory: 250Mi}}}}
  - limits: [{type: Pod, maxLimitRequestRatio: {cpu: 4, memory: 2}}]
    pod: {container: {resources: {limits: {cpu: 100m, memory: 100Mi}}}}

strictAccount:
  metadata: {annotations: {kubernetes.io/enforce-mountable-secrets: "true"}}
  secrets: [{name: listed}]

base:
  metadata: {labels: {app: web}}
  spec: {automountServiceAccountToken: false}
  container: {name: app, image: "nginx:1"}

hardened:
  spec: {securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}}
  container: {securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}}

pods:
  - container: {resources: {requests: {cpu: 400m}}}
  - container: {resources: {requests: {cpu: 20m, memory: 100Mi}}}
  - container: {resources: {limits: {cpu: 30m}}}
  - container: {resources: {limits: {memory: 40Mi}}}
  - container: {resources: {requests: {cpu: "0", ephemeral-storage: 3Gi}}}
  - spec: {resources: {limits: {cpu: 40m, memory: 60Mi}}}
  - spec: {resources: {requests: {cpu: 20m}}}
  - container: {securityContext: {privileged: true}}
  - container: {securityContext: {capabilities: {add: [CAP_SYS_ADMIN]}}}
  - container: {securityContext: {allowPrivilegeEscalation: false}}
  - container: {securityContext: {runAsUser: 0}}
  - container: {securityContext: {runAsNonRoot: true}}
  - spec: {securityContext: {runAsUser: 0}}
  - spec: {os: {name: windows}}
  - spec: {os: {name: linux}, hostUsers: false}
  - spec: {hostNetwork: true}
  - metadata: {annotations: {seccomp.security.alpha.kubernetes.io/pod: unconfined}}
  - metadata: {annotations: {container.seccomp.security.alpha.kubernetes.io/app: localhost/own}}
  - metadata: {annotations: {container.apparmor.security.beta.kubernetes.io/app: localhost/own}}
  - spec: {priorityClassName: patient}
  - spec: {preemptionPolicy: PreemptLowerPriority, priority: 0}
  - spec: {runtimeClassName: sandbox}
  - spec: {nodeSelector: {pool: own}}
  - spec: {nodeName: node-1}
  - spec: {tolerations: [{operator: Exists}]}
  - spec: {tolerations: [{key: sandbox, value: own, effect: NoSchedule}]}
  - spec: {terminationGracePeriodSeconds: 3}
  - spec: {terminationGracePeriodSeconds: 0}
  - spec: {restartPolicy: Never, serviceAccountName: strict}
  - spec: {serviceAccountName: strict}
  - spec: {dnsPolicy: None, dnsConfig: {nameservers: [10.0.0.1, 10.0.0.2, 10.0.0.3], options: [{name: ndots, value: "1"}]}}
  - spec: {dnsConfig: {searches: [a, b, c, d, e, f, g, h, i, j, k, l, m, "n", o, p, q, r, s, t, u, v, w, x, "y", z, a1, a2, a3, a4, a5, a6]}}
  - spec:
      topologySpreadConstraints: [{topologyKey: zone, maxSkew: 2, whenUnsatisfiable: ScheduleAnyway}]
  - spec:
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: In, values: [own]}]}]
  - spec:
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone, labelSelector: {matchLabels: {app: web}}}]
  - {spec: {volumes: [{name: certs, emptyDir: {}}]}, container: {volumeMounts: [{name: certs, mountPath: /own}]}}
  - {spec: {volumes: [{name: own, emptyDir: {}}]}, container: {volumeMounts: [{name: own, mountPath: /certs}]}}
  - spec: {volumes: [{name: disk, persistentVolumeClaim: {claimName: disk}}]}
    container: {volumeDevices: [{name: disk, devicePath: /certs}]}
  - container: {env: [{name: TZ, value: CET}]}
  - container: {envFrom: [{configMapRef: {name: own}}]}
  - container: {lifecycle: {postStart: {exec: {command: ["true"]}}}}
  - container: {image: "localhost:5000/app@sha256:0000000000000000000000000000000000000000000000000000000000000000"}

policies:
  - container: {resources: {requests: {cpu: 50m, memory: 64Mi}}}
  - container: {resources: {requests: {cpu: 50m}, limits: {cpu: "1"}}}
  - container: {resources: {requests: {cpu: 5m}, limits: {cpu: 300m}}}
  - container: {resources: {requests: {memory: 16Mi}, limits: {memory: 1Gi}}}
  - container: {resources: {requests: {ephemeral-storage: 1Gi}, limits: {ephemeral-storage: 2Gi}}}
  - container: {securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true}}
  - container: {securityContext: {allowPrivilegeEscalation: true, privileged: false}}
  - container: {securityContext: {capabilities: {drop: [ALL], add: [CAP_SYS_ADMIN]}}}
  - container: {securityContext: {runAsUser: 0, seLinuxOptions: {type: spc_t}}}
  - container: {securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}}
  - container: {securityContext: {runAsNonRoot: false, appArmorProfile: {type: Unconfined}}}
  - container: {lifecycle: {preStop: {sleep: {seconds: 5}}}}
  - container: {env: [{name: TZ, value: UTC}, {name: WHO, value: "{{ container.name }}"}]}
  - container: {env: [{name: TOKEN, valueFrom: {secretKeyRef: {name: token, key: token}}}]}
  - container: {envFrom: [{secretRef: {name: listed}}, {secretRef: {name: token}}]}
  - container: {volumeMounts: [{name: certs, mountPath: /certs}, {name: disk, mountPath: /disk}]}
  - pod: {volumes: [{name: certs, secret: {secretName: certs}}]}
    container: {volumeMounts: [{name: certs, mountPath: /certs}]}
  - pod: {volumes: [{name: certs, hostPath: {path: /etc/ssl}}]}
    container: {volumeMounts: [{name: certs, mountPath: /certs}]}
  - pod: {securityContext: {runAsNonRoot: true, fsGroup: 2000, supplementalGroups: [3000]}}
  - pod: {securityContext: {runAsUser: 1000, runAsGroup: 1000, seLinuxOptions: {level: "s0:c1,c2"}}}
  - pod: {securityContext: {seccompProfile: {type: RuntimeDefault}, appArmorProfile: {type: RuntimeDefault}}}
  - pod: {securityContext: {seccompProfile: {type: Unconfined}}}
  - pod: {priorityClassName: standard}
  - pod: {priorityClassName: patient}
  - pod: {priorityClassName: missing}
  - pod: {runtimeClassName: sandbox}
  - pod: {runtimeClassName: plain}
  - pod: {runtimeClassName: missing}
  - pod: {nodeSelector: {pool: "{{ namespace.metadata.labels.pool }}", kubernetes.io/os: linux}}
  - pod: {nodeSelector: {rack: "{{ namespace.metadata.labels.rack }}", team: "{{ 'not a label!' }}"}}
  - pod: {tolerations: [{key: spot, operator: Exists}, {key: sandbox, effect: NoExecute, tolerationSeconds: 5}]}
  - pod: {imagePullSecrets: [{name: mirror}]}
  - pod: {dnsConfig: {nameservers: [10.0.0.9], searches: [example.com], options: [{name: ndots, value: "2"}]}}
  - pod: {topologySpreadConstraints: [{topologyKey: zone, matchLabelKeys: [app, revision]}]}
  - pod:
      topologySpreadConstraints:
        - {topologyKey: rack, whenUnsatisfiable: DoNotSchedule, minDomains: 2, labelSelector: {matchLabels: {app: web}}}
  - pod:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname}]
          preferredDuringSchedulingIgnoredDuringExecution: [{weight: 50, podAffinityTerm: {topologyKey: zone}}]
  - pod:
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: In, values: [general]}]}]
  - images: [{from: docker.io, to: mirror.example.com/hub}]
  - images: [{from: "*", to: mirror.example.com/any}]
