# The part of a Pod's spec that a policy can default. A field is here only if Trimtab knows every reason for which
# Kubernetes could refuse it. What a schema cannot say, or what holds only after rendering, is in validation.rs.
shared:
  - &text {type: string}
  - &flag {type: boolean}
  - &texts {type: array, items: *text}
  - &id {type: integer, minimum: 0, maximum: 2147483647}
  - &count {type: integer, minimum: 1, maximum: 2147483647}
  - &mode {type: integer, minimum: 0, maximum: 511}
  - &weight {type: integer, minimum: 1, maximum: 100}
  - &quantity {x-kubernetes-int-or-string: true}
  - &amounts {type: object, properties: {cpu: *quantity, memory: *quantity, ephemeral-storage: *quantity}}
  - &reference {type: object, required: [name], properties: {name: *text, optional: *flag}}
  - &keyReference {type: object, required: [name, key], properties: {name: *text, key: *text, optional: *flag}}
  - &items
    type: array
    items: {type: object, required: [key, path], properties: {key: *text, path: *text, mode: *mode}}
  - &profile
    type: object
    required: [type]
    properties: {type: {type: string, enum: [RuntimeDefault, Localhost, Unconfined]}, localhostProfile: *text}
  - &seLinux {type: object, properties: {level: *text, role: *text, type: *text, user: *text}}
  - &labelSelector
    type: object
    description: Absent, it selects the Pods of the same controller, which for a Deployment are those of one revision.
    properties:
      matchLabels: {type: object, additionalProperties: *text}
      matchExpressions:
        type: array
        items:
          type: object
          required: [key, operator]
          properties: {key: *text, operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}, values: *texts}
  - &nodeTerm
    type: object
    required: [matchExpressions]
    properties:
      matchExpressions:
        type: array
        minItems: 1
        items:
          type: object
          required: [key, operator]
          properties: {key: *text, operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist, Gt, Lt]}, values: *texts}
  - &podTerm {type: object, required: [topologyKey], properties: {topologyKey: *text, labelSelector: *labelSelector}}
  - &podAffinity
    type: object
    properties:
      requiredDuringSchedulingIgnoredDuringExecution: {type: array, minItems: 1, items: *podTerm}
      preferredDuringSchedulingIgnoredDuringExecution:
        type: array
        items: {type: object, required: [weight, podAffinityTerm], properties: {weight: *weight, podAffinityTerm: *podTerm}}
  - &inclusion {type: string, enum: [Honor, Ignore]}

pod:
  type: object
  properties:
    priorityClassName: *text
    runtimeClassName: *text
    nodeSelector: {type: object, additionalProperties: *text}
    tolerations:
      type: array
      items:
        type: object
        properties:
          key: *text
          operator: {type: string, enum: [Equal, Exists]}
          value: *text
          effect: {type: string, enum: [NoSchedule, PreferNoSchedule, NoExecute]}
          tolerationSeconds: *id
    topologySpreadConstraints:
      type: array
      description: A constraint has a maxSkew of 1 and is ScheduleAnyway, unless it says otherwise.
      items:
        type: object
        required: [topologyKey]
        properties:
          topologyKey: *text
          maxSkew: *count
          whenUnsatisfiable: {type: string, enum: [ScheduleAnyway, DoNotSchedule]}
          labelSelector: *labelSelector
          matchLabelKeys: *texts
          minDomains: *count
          nodeAffinityPolicy: *inclusion
          nodeTaintsPolicy: *inclusion
    affinity:
      type: object
      properties:
        nodeAffinity:
          type: object
          properties:
            requiredDuringSchedulingIgnoredDuringExecution:
              type: object
              required: [nodeSelectorTerms]
              properties: {nodeSelectorTerms: {type: array, minItems: 1, items: *nodeTerm}}
            preferredDuringSchedulingIgnoredDuringExecution:
              type: array
              items: {type: object, required: [weight, preference], properties: {weight: *weight, preference: *nodeTerm}}
        podAffinity: *podAffinity
        podAntiAffinity: *podAffinity
    imagePullSecrets: {type: array, items: {type: object, required: [name], properties: {name: *text}}}
    securityContext:
      type: object
      properties:
        runAsNonRoot: *flag
        runAsUser: *id
        runAsGroup: *id
        fsGroup: *id
        fsGroupChangePolicy: {type: string, enum: [Always, OnRootMismatch]}
        supplementalGroups: {type: array, minItems: 1, items: *id}
        seccompProfile: *profile
        appArmorProfile: *profile
        seLinuxOptions: *seLinux
    dnsConfig:
      type: object
      properties:
        nameservers: *texts
        searches: *texts
        options: {type: array, items: {type: object, required: [name], properties: {name: *text, value: *text}}}
    volumes:
      type: array
      items:
        type: object
        required: [name]
        properties:
          name: *text
          emptyDir: {type: object, properties: {medium: {type: string, enum: [Memory]}, sizeLimit: *quantity}}
          configMap:
            type: object
            required: [name]
            properties: {name: *text, items: *items, defaultMode: *mode, optional: *flag}
          secret:
            type: object
            required: [secretName]
            properties: {secretName: *text, items: *items, defaultMode: *mode, optional: *flag}
          hostPath:
            type: object
            required: [path]
            properties:
              path: *text
              type: {type: string, enum: [Directory, DirectoryOrCreate, File, FileOrCreate, Socket]}

containers:
  type: array
  maxItems: 64
  items:
    type: object
    properties:
      names: {type: array, minItems: 1, items: *text, description: "Globs for the container's name. Absent, all."}
      images: {type: array, minItems: 1, items: *text, description: "Globs for the container's image. Absent, all."}
      besideEnvFrom:
        type: boolean
        description: Whether to add a variable to a container that has envFrom, although it would hide one from there.
      resources: {type: object, properties: {requests: *amounts, limits: *amounts}}
      securityContext:
        type: object
        properties:
          allowPrivilegeEscalation: *flag
          privileged: *flag
          readOnlyRootFilesystem: *flag
          runAsNonRoot: *flag
          runAsUser: *id
          runAsGroup: *id
          capabilities:
            type: object
            properties: {add: {type: array, minItems: 1, items: *text}, drop: {type: array, minItems: 1, items: *text}}
          seccompProfile: *profile
          appArmorProfile: *profile
          seLinuxOptions: *seLinux
      env:
        type: array
        items:
          type: object
          required: [name]
          properties:
            name: *text
            value: *text
            valueFrom:
              type: object
              minProperties: 1
              maxProperties: 1
              properties:
                fieldRef: {type: object, required: [fieldPath], properties: {fieldPath: *text}}
                resourceFieldRef:
                  type: object
                  required: [resource]
                  properties:
                    resource: {type: string, enum: [limits.cpu, limits.memory, requests.cpu, requests.memory]}
                    divisor: *quantity
                configMapKeyRef: *keyReference
                secretKeyRef: *keyReference
      envFrom: {type: array, items: {type: object, properties: {prefix: *text, configMapRef: *reference, secretRef: *reference}}}
      volumeMounts:
        type: array
        items:
          type: object
          required: [name, mountPath]
          properties: {name: *text, mountPath: *text, readOnly: *flag, subPath: *text}
      lifecycle:
        type: object
        properties:
          preStop:
            type: object
            minProperties: 1
            maxProperties: 1
            properties:
              sleep: {type: object, required: [seconds], properties: {seconds: *count}}
              exec: {type: object, required: [command], properties: {command: {type: array, minItems: 1, items: *text}}}
