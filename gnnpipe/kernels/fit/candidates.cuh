// The columns of the tables that describe_tracks writes.
#pragma once

#pragma constants MOST_CANDIDATES, FIT, AREA, OTHER_FIT, HIT_FIT_WIDTH, SIZE, TRACK_FIT, SUMMARY_WIDTH
