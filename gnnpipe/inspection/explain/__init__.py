"""Why a particle, a track or an edge ended as it did."""
