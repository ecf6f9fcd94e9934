// Writing .npz. The shapes are known beforehand, so the ranks can put the elements into one
// plain file in any order, from which the archive is then made.
#pragma once

#include "data/Element.h"
#include "state/SharedFile.h"

namespace acc::runtime {

class NpzLayout {
public:
  /// Throws InputError if NumPy could not read the name back. A name is never used as a path.
  void add(const std::string &name, Element element, const program::Shape &shape);

  /// Where the elements of an array go. Arrays are numbered as they were added.
  int64_t elementsAt(size_t array) const { return members[array].elementsAt; }

  /// Once all elements are written.
  void pack(const SharedFile &elements, const std::filesystem::path &path) const;

private:
  struct Member {
    std::string name;
    std::string npyHeader;
    int64_t elementsAt = 0, end = 0;
  };

  std::vector<Member> members;
};

} // namespace acc::runtime
