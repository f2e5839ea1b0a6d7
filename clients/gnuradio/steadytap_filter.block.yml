id: steadytap_filter
label: Steadytap Filter
category: '[Steadytap]'

parameters:
- id: algorithm
  label: Algorithm
  dtype: enum
  default: mccc-cvkw
  options: [mccc-cvkw, mccc, amccc, smccc, rgklms, rgklms-cvkw, clms, nlms, rls, rls-cvkw]
- id: taps
  label: Taps
  dtype: int
  default: '16'
- id: inputs
  label: Inputs
  dtype: int
  default: '1'
  hide: part
- id: settings
  label: More settings
  dtype: raw
  default: '{}'
- id: server
  label: Server
  dtype: string
  default: http://127.0.0.1:8000
- id: session
  label: Existing session
  dtype: string
  default: ''
  hide: part
- id: packages
  label: Steadytap's site-packages
  dtype: string
  default: ''
  hide: part

inputs:
- {label: x, dtype: complex, multiplicity: '${inputs}'}
- {label: d, dtype: complex}

outputs:
- {label: prediction, dtype: complex}
- {label: error, dtype: complex}
- {label: width, dtype: float}

asserts:
- ${1 <= inputs <= 16}

templates:
  imports: |-
    import os, site
    site.addsitedir(${packages} or os.environ.get('STEADYTAP_PACKAGES', ''))
    import steadytap_gnuradio
  make: steadytap_gnuradio.Filter('${algorithm}', ${taps}, ${settings}, ${server}, ${session}, ${inputs})

documentation: |-
  An adaptive filter from x to the reference d, through a running `steadytap serve`.
  More settings are a dict, such as {'delay': 'auto'}. Inputs is the number of reference antennas or
  transmitters, each with an x port. Events, such as a new delay, become tags on the outputs. The token comes from STEADYTAP_TOKEN.

file_format: 1
