// How the logits of many labels are cut into tiles, and the tiles shared among tasks.
//
// Each task owns a part of the longer axis, and with it those rows of one gradient. All of them add
// to the gradient along the shorter axis. That has a few copies, and is cut into as many parts as
// there are rounds; in a round, no two tasks have the same part of the same copy. So no sum needs a
// lock, and its order follows from the shape alone.
#pragma once

#include "jobs/many_labels.h"

namespace catfast::CATFAST_TARGET {

CATFAST_INLINE int64_t round_up(int64_t count, int64_t unit) {
  return ceil_div(count, unit) * unit;
}

// The rows or the labels.
struct TiledAxis {
  int64_t size, tile;
  int64_t parts = 1, copies = 1;

  int64_t tiles() const { return ceil_div(size, tile); }
  int64_t length(int64_t index) const { return at_most(size - index * tile, tile); }
  int64_t largest() const { return at_most(size, tile); }

  // Shrinks the tile, to a multiple of `unit`, so that the parts are about equal and none is empty.
  void split(int64_t count, int64_t unit) {
    parts = count;
    tile = round_up(ceil_div(size, round_up(tiles(), parts)), unit);
    while (tiles() < parts) tile -= unit;
  }

  // A task's tiles in one round, and the copy of the gradient that it adds to.
  struct Share {
    int64_t begin, end, copy;
  };

  Share share(int64_t task, int64_t turn) const {
    const int64_t part = (task + turn) % parts;
    return {part * tiles() / parts, (part + 1) * tiles() / parts, task / parts};
  }
};

struct LabelPlan {
  static constexpr int kTallest = 120, kWidest = 256;  // of a tile

  TiledAxis rows, labels;
  bool has_more_labels;
  int64_t tasks = 1, rounds = 1;

  explicit LabelPlan(const ManyLabelsJob& job)
      : rows{job.input.rows, kTallest},
        labels{job.weight.rows, kWidest},
        has_more_labels(labels.size >= rows.size) {
    TiledAxis &longer = has_more_labels ? labels : rows, &shorter = has_more_labels ? rows : labels;
    // In multiplications; the loss of a logit takes as long as some tens of them.
    const double work =
        double(longer.size) * at_least<int64_t>(shorter.size, 16) * (job.features + 16);
    // Beyond 16 tasks, only for work beside which more copies and rounds cost little.
    const double useful = at_most(work / 0x1p19, at_most(at_least(work / 0x1p28, 16.0), 128.0));
    // A tile of the weight must stay in the cache, unless many rows make up for fetching it.
    while (labels.tile > 64 &&
           labels.tile * job.features > 512 * at_least<int64_t>(rows.size, 64)) {
      labels.tile /= 2;
    }
    while (longer.tile > 64 && longer.tiles() < at_most(useful, 4.0)) longer.tile /= 2;
    while (2 * tasks <= useful && 2 * tasks <= longer.tiles()) tasks *= 2;

    // Copies may take a sixteenth of the logits' memory. Beyond that there are more rounds. Small
    // parts cost time, and are only for copies that would be half as large as the longer matrix.
    const double copy = double(shorter.size) * job.features;
    const double room = at_least(double(job.loss.size) / 16, 0x1p20);
    const double most = at_least(room, double(longer.size) * job.features / 2);
    const bool is_shared = (has_more_labels ? job.input : job.weight).grad.data;
    for (; is_shared && rounds < tasks; rounds *= 2) {
      const int64_t next_part = shorter.size / (2 * rounds);
      if (next_part < 64 || copy * (tasks / rounds) <= (next_part < 256 ? most : room)) break;
    }
    shorter.copies = tasks / rounds;
    rows.split(has_more_labels ? rounds : tasks, 6);     // as the products take them
    labels.split(has_more_labels ? tasks : rounds, 64);  // as the loss does
  }
};

}  // namespace catfast::CATFAST_TARGET
