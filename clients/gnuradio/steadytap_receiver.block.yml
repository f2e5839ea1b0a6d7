id: steadytap_receiver
label: Steadytap Receiver
category: '[Steadytap]'

parameters:
- id: constellation
  label: Constellation
  dtype: enum
  default: qpsk
  options: [bpsk, qpsk, pi4-dqpsk, 8psk, 16qam, 64qam, 256qam, 16apsk, 32apsk, oqpsk, gmsk, fsk, nrz]
- id: sample_rate
  label: Sample rate (Hz)
  dtype: real
  default: samp_rate
- id: symbol_rate
  label: Symbol rate (Bd)
  dtype: real
  default: samp_rate / 4
- id: frequency_offset
  label: Signal's offset (Hz)
  dtype: real
  default: '0'
- id: soft_bits
  label: Output
  dtype: enum
  default: 'False'
  options: ['False', 'True']
  option_labels: [Symbols, Soft bits]
  option_attributes:
    type: [complex, float]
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
- dtype: complex

outputs:
- dtype: ${soft_bits.type}

templates:
  imports: |-
    import os, site
    site.addsitedir(${packages} or os.environ.get('STEADYTAP_PACKAGES', ''))
    import steadytap_gnuradio
  make: steadytap_gnuradio.Receiver('${constellation}', ${sample_rate}, ${symbol_rate}, ${frequency_offset}, ${settings}, ${server}, ${session}, ${soft_bits})

documentation: |-
  Radio samples in, equalized symbols or soft bits out, through a running `steadytap serve`. A soft bit is a
  log-likelihood ratio, positive for 1. Lock, unlock, preamble and sync events become stream tags.
  More settings are a dict, such as {'receiver': {'rolloff': 0.25}}.
  The token comes from STEADYTAP_TOKEN.

file_format: 1
