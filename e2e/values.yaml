# The chart's values in the test cluster. All else is as an operator gets it.
image:
  repository: localhost/aliquot
  tag: dev
