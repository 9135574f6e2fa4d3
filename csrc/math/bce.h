// Sigmoid and binary cross-entropy of one element, with its derivative.
#pragma once

#include "math/elementary.h"

namespace catfast {

// Each level adds to the one before; a kernel is compiled for each so that nobody pays for more
// than they use.
enum class BceLevel {
  kPlain,     // pos_weight
  kWeighted,  // weight, label smoothing, ignored targets
  kFull,      // the focal loss, the derivative by the target
};

// A number in both precisions. A CUDA kernel that converted it would have to keep it in a register.
struct Constant {
  double wide;
  float narrow;

  CATFAST_INLINE Constant(double value) : wide(value), narrow(float(value)) {}

  template <class T>
  CATFAST_INLINE T as() const {
    return sizeof(T) == sizeof wide ? T(wide) : T(narrow);
  }
};

struct BceOptions {
  double pos_weight = 1, label_smoothing = 0, focal_gamma = 0;
  Constant yes_alpha = 1, no_alpha = 1;  // the focal loss's alpha, and 1 - alpha
  double ignored_target = NAN;           // NaN equals no target
  bool by_target = false;                // which derivative is wanted

  CATFAST_INLINE bool ignores() const { return ignored_target == ignored_target; }

  CATFAST_INLINE BceLevel level(bool weighted) const {
    const bool has_alpha = yes_alpha.wide != 1 || no_alpha.wide != 1;
    if (focal_gamma != 0 || has_alpha || by_target) return BceLevel::kFull;
    return weighted || label_smoothing != 0 || ignores() ? BceLevel::kWeighted : BceLevel::kPlain;
  }
};

template <class T>
struct BceTerm {
  T loss, derivative;
  T counted;  // 0 for an ignored target, otherwise 1
};

// The loss is (yes + no) * log1p(odds) + excess, where `yes` and `no` weigh the two classes.
//
// Everything is written in terms of the side that the logit is on ("near") and the other one
// ("far"). No step then subtracts nearly equal numbers, so both tails keep full precision.
template <class V, class T = Scalar<V>>
struct BceParts {
  V distance, odds;
  decltype(V() > 0) positive;
  V near, far;

  CATFAST_INLINE BceParts(const V& logit, const V& yes, const V& no)
      : distance(magnitude(logit)),
        odds(exp_negative(distance)),
        positive(logit > 0),
        near(choose(positive, yes, no)),
        far(choose(positive, no, yes)) {}

  // An infinite logit on the right side costs 0, not 0 * inf.
  CATFAST_INLINE V excess() const { return far * choose(far == 0, T(0), distance); }

  CATFAST_INLINE V derivative() const {
    const V outward = (far - near * odds) / (1 + odds);
    return choose(positive, outward, -outward);
  }
};

template <class T, BceLevel kLevel>
class Bce {
 public:
  CATFAST_INLINE explicit Bce(const BceOptions& options)
      : pos_weight_(T(options.pos_weight)),
        kept_(T(1 - options.label_smoothing)),
        spread_(T(options.label_smoothing / 2)),
        yes_alpha_(options.yes_alpha.as<T>()),
        no_alpha_(options.no_alpha.as<T>()),
        ignored_(T(options.ignored_target)),
        by_target_(options.by_target),
        gamma_(Exponent<T>::split(options.focal_gamma)) {}

  template <class V>
  CATFAST_INLINE BceTerm<V> operator()(const V& logit, const V& target,
                                       const V& own_pos_weight = V(1),
                                       const V& weight = V(1)) const {
    V yes = target, no = 1 - target;
    if constexpr (kLevel != BceLevel::kPlain) {
      yes = yes * kept_ + spread_;
      no = no * kept_ + spread_;
    }
    const V pos_weight = own_pos_weight * pos_weight_, weighted_yes = yes * pos_weight;
    const BceParts<V> parts(logit, weighted_yes, no);
    const V odds = parts.odds, near_loss = log1p_unit(odds);
    V loss = (weighted_yes + no) * near_loss + parts.excess(), derivative = parts.derivative();

    if constexpr (kLevel == BceLevel::kFull) {
      const auto& positive = parts.positive;
      const V near_chance = 1 / (1 + odds), far_chance = odds * near_chance;
      const V near_share = choose(positive, yes, no), far_share = choose(positive, no, yes);
      const V miss =
          at_least(near_share * far_chance + far_share * near_chance, T(Format<T>::kSmallest));
      // Both derivatives are formed and one is picked: a branch makes the CUDA kernel spill.
      const V loss_by_target =
          (pos_weight - 1) * near_loss + choose(positive, -logit, pos_weight * parts.distance);
      const V lead = (1 - odds) * near_chance;
      const V miss_slope =
          by_target_ ? choose(positive, -lead, lead) : (no - yes) * near_chance * far_chance;
      if (by_target_) derivative = loss_by_target;
      const V factor = power_unit(miss, gamma_), alpha = yes * yes_alpha_ + no * no_alpha_;
      const V growth = alpha * gamma_.value() * (miss_slope / miss) +
                       (by_target_ ? yes_alpha_ - no_alpha_ : T(0));
      derivative = factor * (alpha * derivative + choose(growth == 0, T(0), growth * loss));
      if (by_target_) derivative = derivative * kept_;
      loss = loss * factor * alpha;
    }
    if constexpr (kLevel != BceLevel::kPlain) {
      const auto ignored = target == ignored_;
      return {choose(ignored, T(0), loss * weight), choose(ignored, T(0), derivative * weight),
              choose(ignored, T(0), T(1))};
    }
    return {loss, derivative, T(1)};
  }

 private:
  T pos_weight_, kept_, spread_, yes_alpha_, no_alpha_, ignored_;
  bool by_target_;
  Exponent<T> gamma_;
};

}  // namespace catfast
