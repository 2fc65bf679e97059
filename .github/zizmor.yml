rules:
  # It asks for `uses: $/path`, which actionlint rejects.
  self-repository:
    disable: true
