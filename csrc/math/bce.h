// Sigmoid and binary cross-entropy of one element, with its derivative.
#pragma once

#include "math/elementary.h"

namespace catfast {

// Each level adds to the one before; a kernel is compiled for each so that nobody pays for more
// than they use.
enum class BceLevel {
  kPlain,     // pos_weight
  kWeighted,  // weight, label smoothing, ignored targets
  kFull,      // the focal factor, the derivative by the target
};

struct BceOptions {
  double pos_weight = 1, label_smoothing = 0, focal_gamma = 0;
  double ignored_target = NAN;  // NaN equals no target
  bool by_target = false;       // which derivative is wanted

  CATFAST_INLINE bool ignores() const { return ignored_target == ignored_target; }

  CATFAST_INLINE BceLevel level(bool weighted) const {
    if (focal_gamma != 0 || by_target) return BceLevel::kFull;
    return weighted || label_smoothing != 0 || ignores() ? BceLevel::kWeighted : BceLevel::kPlain;
  }
};

template <class T>
struct BceTerm {
  T loss, derivative;
  T counted;  // 0 for an ignored target, otherwise 1
};

template <class T, BceLevel kLevel>
class Bce {
 public:
  CATFAST_INLINE explicit Bce(const BceOptions& options)
      : pos_weight_(T(options.pos_weight)),
        kept_(T(1 - options.label_smoothing)),
        spread_(T(options.label_smoothing / 2)),
        ignored_(T(options.ignored_target)),
        by_target_(options.by_target),
        gamma_(Exponent<T>::split(options.focal_gamma)) {}

  // Everything is written in terms of the side that the logit is on ("near") and the other one
  // ("far"). No step then subtracts nearly equal numbers, so both tails keep full precision.
  CATFAST_INLINE BceTerm<T> operator()(T logit, T target, T pos_weight = 1, T weight = 1) const {
    T yes = target, no = 1 - target;
    if constexpr (kLevel != BceLevel::kPlain) {
      yes = yes * kept_ + spread_;
      no = no * kept_ + spread_;
    }
    pos_weight *= pos_weight_;
    const bool positive = logit > 0;
    const T weighted_yes = yes * pos_weight;
    const T near = positive ? weighted_yes : no, far = positive ? no : weighted_yes;
    const T distance = magnitude(logit);
    const T odds = exp_negative(distance), near_loss = log1p_unit(odds);

    // An infinite logit on the right side costs 0, not 0 * inf.
    T loss = (weighted_yes + no) * near_loss + far * (far == 0 ? 0 : distance);
    const T outward = (far - near * odds) / (1 + odds);
    T derivative = positive ? outward : -outward;

    if constexpr (kLevel == BceLevel::kFull) {
      const T near_chance = 1 / (1 + odds), far_chance = odds * near_chance;
      const T near_share = positive ? yes : no, far_share = positive ? no : yes;
      const T miss =
          at_least(near_share * far_chance + far_share * near_chance, Format<T>::kSmallest);
      const T loss_by_target =
          (pos_weight - 1) * near_loss + (positive ? -logit : pos_weight * distance);
      const T lead = (1 - odds) * near_chance;
      const T miss_slope =
          by_target_ != 0 ? (positive ? -lead : lead) : (no - yes) * near_chance * far_chance;
      const T factor = power_unit(miss, gamma_);
      const T growth = gamma_.value() * (miss_slope / miss);
      derivative = by_target_ != 0 ? loss_by_target : derivative;
      derivative = factor * (derivative + (growth == 0 ? 0 : growth * loss));
      derivative *= by_target_ != 0 ? kept_ : 1;
      loss *= factor;
    }
    if constexpr (kLevel != BceLevel::kPlain) {
      const bool ignored = target == ignored_;
      return {ignored ? 0 : loss * weight, ignored ? 0 : derivative * weight, ignored ? 0 : T(1)};
    }
    return {loss, derivative, 1};
  }

 private:
  T pos_weight_, kept_, spread_, ignored_;
  T by_target_;  // a number, since compilers do not vectorise a choice on a bool
  Exponent<T> gamma_;
};

}  // namespace catfast
