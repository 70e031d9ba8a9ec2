rules:
  # It asks for `uses: $/`, which neither actionlint 1.7.12 nor act 0.2.87 reads.
  self-repository:
    disable: true
