// The tables that a survey writes. survey.py describes them.
#pragma once

namespace fit {

constexpr int MOST_CANDIDATES = 16;
enum LinkColumn { FIT, FIT_U, AREA, OTHER_FIT, SHAPE_U, SHAPE_V, SKIPPED, PLACE, HIT_FIT_WIDTH };
enum SummaryColumn { SIZE, TRACK_FIT, WORST_FIT, BEAM_FIT, LOG_PT, DIP, HOLES, MISSED_BEFORE, MISSED_AFTER };
constexpr int SUMMARY_WIDTH = 22;

}  // namespace fit
