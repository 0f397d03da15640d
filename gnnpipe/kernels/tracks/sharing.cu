#include "../runtime/launch.cuh"

#pragma constants FEWEST_OWN_HITS

extern "C" __global__ void claim_hits(long long n, const long long* ends, const int* roots, const long long* starts,
                                      const int* members, const int* volume_id, const int* layer_id,
                                      long long min_hits, int* claims) {
    const long long end = thread_item();
    if (end >= n) return;
    const long long hit = ends[end];
    const int lender = roots[hit], borrower = roots[ends[end ^ 1]];
    if (starts[lender + 1] - starts[lender] < min_hits || lender == borrower) return;
    if (starts[borrower + 1] - starts[borrower] < FEWEST_OWN_HITS) return;
    for (long long slot = starts[borrower]; slot < starts[borrower + 1]; ++slot) {
        if (layer_id[members[slot]] == layer_id[hit] && volume_id[members[slot]] == volume_id[hit]) return;
    }
    atomicMax(claims + hit, (int)(n - end));
}

extern "C" __global__ void name_claimants(long long n, const int* claims, const long long* ends, long long end_count,
                                          const int* roots, long long* claimants) {
    const long long hit = thread_item();
    if (hit < n) claimants[hit] = claims[hit] ? roots[ends[(end_count - claims[hit]) ^ 1]] : n;
}

extern "C" __global__ void grant_claims(long long n, const int* claims, const long long* claimants,
                                        const long long* starts, const int* claimed, const int* volume_id,
                                        const int* layer_id, long long* borrowers) {
    const long long hit = thread_item();
    if (hit >= n) return;
    const long long claimant = claimants[hit];
    bool is_beaten = false;
    for (long long slot = starts[claimant]; claims[hit] && slot < starts[claimant + 1]; ++slot) {
        const int other = claimed[slot];
        is_beaten |= claims[other] > claims[hit] && layer_id[other] == layer_id[hit] && volume_id[other] == volume_id[hit];
    }
    borrowers[hit] = is_beaten ? n : claimant;
}
