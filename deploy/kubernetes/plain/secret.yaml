# An empty value counts as unset. Fill these in outside version control.
apiVersion: v1
kind: Secret
metadata:
  name: onceward
stringData:
  ONCEWARD_STORE_PASSWORD: ""
  ONCEWARD_ADMIN_TOKEN: "" # turns `onceward keys` on
  ONCEWARD_ENCRYPTION_KEYS: "" # encrypts stored responses
