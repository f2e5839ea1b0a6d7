/* Sample loops around liquid-dsp, so that the peer is timed without Python between its calls. */
#include <complex.h>
#include <stdlib.h>
#include <liquid/liquid.h>

/* liquid's "LMS" equalizer is normalized. */
void run_nlms(unsigned taps, float step, unsigned count, float complex *x, float complex *d, float complex *y)
{
    eqlms_cccf filter = eqlms_cccf_create(NULL, taps);
    eqlms_cccf_set_bw(filter, step);
    for (unsigned n = 0; n < count; n++) {
        eqlms_cccf_push(filter, x[n]);
        eqlms_cccf_execute(filter, &y[n]);
        eqlms_cccf_step(filter, d[n], y[n]);
    }
    eqlms_cccf_destroy(filter);
}

void run_rls(unsigned taps, unsigned count, float complex *x, float complex *d, float complex *y)
{
    eqrls_cccf filter = eqrls_cccf_create(NULL, taps);
    for (unsigned n = 0; n < count; n++) {
        eqrls_cccf_push(filter, x[n]);
        eqrls_cccf_execute(filter, &y[n]);
        eqrls_cccf_step(filter, d[n], y[n]);
    }
    eqrls_cccf_destroy(filter);
}

unsigned run_symtrack(const char *scheme, unsigned samples_per_symbol, float rolloff, float bandwidth,
                      unsigned count, float complex *x, float complex *y)
{
    unsigned written = 0;
    symtrack_cccf receiver = symtrack_cccf_create(LIQUID_FIRFILT_RRC, samples_per_symbol, 7, rolloff,
                                                  liquid_getopt_str2mod(scheme));
    symtrack_cccf_set_bandwidth(receiver, bandwidth);
    symtrack_cccf_execute_block(receiver, x, count, y, &written);
    symtrack_cccf_destroy(receiver);
    return written;
}
