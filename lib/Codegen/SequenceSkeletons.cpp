// The kernels in which a worker takes its elements in order.

#include "Skeleton.h"

namespace acc::codegen {

void buildCumulation(Frame &frame, CumulateOp op) {
  Elements &elements = frame.elements;
  ArrayRef<int64_t> shape = shapeOf(op);
  int64_t size = shape[op.getDim()];
  int64_t inner = product(shape.drop_front(op.getDim() + 1));
  frame.forEachVector(
      product(shape.take_front(op.getDim())), inner, countOf(op),
      [&](const Index &outer, const Index &column) {
        Value start = toVector(frame.b, identityOf(frame.b, op.getKind(), elementTypeOf(op)),
                               frame.indexer.lanes);
        elements.loop(elements.all(size), size, start, [&](const Index &step, ValueRange total) {
          Index place = op.getReverse() ? step * -1 + (size - 1) : step;
          Index position = (outer * size + place) * inner + column;
          Value next =
              combine(frame.b, op.getKind(), total[0], elements.at(op.getInput(), position));
          elements.store(op, frame.outputs[0], position, next);
          return SmallVector{next};
        });
      });
}

namespace {

/// Two neighbouring runs of a row, of which the second may be short or empty.
class RunPair {
public:
  RunPair(Frame &frame, MergeOp op, const Index &row, const Index &pair)
      : frame(frame), b(frame.b), keys(op.getInput()), size(shapeOf(keys)[1]),
        run(static_cast<int64_t>(op.getRun())), rowStart(row * size),
        leftStart(frame.indexer.materialize(pair * (2 * run))),
        rightStart(plus(leftStart, number(run))), leftLength(lengthFrom(leftStart)),
        rightLength(lengthFrom(rightStart)) {}

  Value length() { return plus(leftLength, rightLength); }

  /// How many of the `count` smallest are in the left run: a binary search of fixed length.
  Value takenFromLeft(Value count) {
    Elements &elements = frame.elements;
    int64_t steps = std::bit_width(static_cast<uint64_t>(run));
    SmallVector<Value> bounds{arith::MaxSIOp::create(b, minus(count, rightLength), number(0)),
                              least(count, leftLength)};
    return elements.loop(elements.all(steps), steps, bounds, [&](const Index &, ValueRange range) {
      Value middle = withInteger<arith::ShRUIOp>(b, plus(range[0], range[1]), 1);
      Value next = plus(middle, number(1));
      Value own = left(middle);
      Value isTaken = isLess(own, right(minus(count, next)));
      Value takesMore = arith::AndIOp::create(b, isLess(range[0], range[1]), isTaken);
      return SmallVector<Value>{arith::SelectOp::create(b, takesMore, next, range[0]),
                                arith::SelectOp::create(b, takesMore, range[1], middle)};
    })[0];
  }

  /// The key that follows the `count` smallest, and how many are then taken from the left.
  std::pair<Value, Value> take(Value count, Value fromLeft) {
    Value one = left(fromLeft);
    Value other = right(minus(count, fromLeft));
    Value takesLeft = isLess(one, other);
    Value key = least(one, other);
    return {key, plus(fromLeft, arith::ExtUIOp::create(b, fromLeft.getType(), takesLeft))};
  }

private:
  Value number(int64_t value) { return frame.indexer.constant(value); }
  Value plus(Value x, Value y) { return arith::AddIOp::create(b, x, y); }
  Value minus(Value x, Value y) { return arith::SubIOp::create(b, x, y); }
  Value least(Value x, Value y) { return arith::MinSIOp::create(b, x, y); }
  Value isLess(Value x, Value y) {
    return arith::CmpIOp::create(b, arith::CmpIPredicate::slt, x, y);
  }
  Value lengthFrom(Value start) {
    Value rest = arith::MaxSIOp::create(b, minus(number(size), start), number(0));
    return least(rest, number(run));
  }

  Value left(Value place) { return keyAt(leftStart, place, leftLength); }
  Value right(Value place) { return keyAt(rightStart, place, rightLength); }
  /// Past its end, a run has the largest key.
  Value keyAt(Value start, Value place, Value length) {
    Value column = plus(start, place);
    column = least(column, number(size - 1));
    Value key = frame.elements.at(keys, rowStart + frame.indexer.atom(column, size));
    Value isInside = isLess(place, length);
    return arith::SelectOp::create(b, isInside, key, integerLike(b, key, INT64_MAX));
  }

  Frame &frame;
  ImplicitLocOpBuilder &b;
  Value keys;
  int64_t size, run;
  Index rowStart;
  Value leftStart, rightStart, leftLength, rightLength;
};

} // namespace

void buildMerge(Frame &frame, MergeOp op) {
  constexpr int64_t tile = 32;
  ImplicitLocOpBuilder &b = frame.b;
  Indexer &indexer = frame.indexer;
  auto run = static_cast<int64_t>(op.getRun());
  int64_t merged = std::min(2 * run, static_cast<int64_t>(op.getKeep()));
  Shape items{shapeOf(op)[0], ceilDiv(shapeOf(op.getInput())[1], 2 * run), ceilDiv(merged, tile)};
  // Each element is a chain of dependent loads, and takes as long as many in a vector.
  constexpr int64_t workOfElement = 8;
  frame.grid->launchOverItems(product(items), workOfElement * countOf(op));
  frame.elements.loop(frame.grid->share(product(items)), product(items), [&](const Index &item) {
    SmallVector<Index> place = indexer.delinearize(item, items);
    RunPair runs(frame, op, place[0], place[1]);
    Value length = withInteger<arith::MinSIOp>(b, runs.length(), merged);
    Value first = arith::MinSIOp::create(b, indexer.materialize(place[2] * tile), length);
    Value end = arith::MinSIOp::create(b, withInteger<arith::AddIOp>(b, first, tile), length);
    Value fromLeft = items[2] > 1 ? runs.takenFromLeft(first) : indexer.constant(0);
    frame.elements.loop({first, end, indexer.constant(1)}, merged, fromLeft,
                        [&](const Index &count, ValueRange taken) {
                          auto [key, next] = runs.take(indexer.materialize(count), taken[0]);
                          Index position = place[0] * shapeOf(op)[1] + place[1] * merged + count;
                          frame.elements.store(op, frame.outputs[0], position, key);
                          return SmallVector{next};
                        });
  });
}

} // namespace acc::codegen
