// Writing .npz. The shapes are known beforehand, so elements can be put in place in any order.
#pragma once

#include "SharedFile.h"
#include "data/Element.h"

namespace acc::runtime {

class NpzLayout {
public:
  /// Throws InputError if NumPy could not read the name back. A name is never used as a path.
  void add(const std::string &name, Element element, const program::Shape &shape);

  /// Where the elements of an array go. Arrays are numbered as they were added.
  int64_t elementsAt(size_t array) const { return members[array].elementsAt; }

  /// Once all elements are written, writes the rest of the archive around them.
  void complete(const SharedFile &file) const;

private:
  struct Member {
    std::string name;
    std::string npyHeader;
    int64_t start = 0, elementsAt = 0, end = 0;
  };

  int64_t end() const { return members.empty() ? 0 : members.back().end; }

  std::vector<Member> members;
};

} // namespace acc::runtime
