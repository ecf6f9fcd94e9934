#include "Document.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <fstream>
#include <nlohmann/json.hpp>
#include <set>
#include <yaml-cpp/yaml.h>

namespace acc::config {
namespace {

using Json = nlohmann::ordered_json;

// YAML's aliases can make a small file endless.
constexpr int deepest = 16;
constexpr int mostNodes = 10'000;
constexpr size_t mostBytes = 1 << 20;

std::string trimmed(const std::string &word) {
  constexpr const char *blanks = " \t\r\n";
  size_t first = word.find_first_not_of(blanks);
  return first == std::string::npos ? ""
                                    : word.substr(first, word.find_last_not_of(blanks) - first + 1);
}

std::string below(const std::string &path, const std::string &key) {
  return path.empty() ? trimmed(key) : path + '.' + trimmed(key);
}

/// JSON has no comments, so people write them as keys.
bool isComment(const std::string &key) {
  std::string word = trimmed(key);
  return word.find_first_of("_#$/") == 0 || word.starts_with("comment") || word == "note" ||
         word == "notes" || word == "description";
}

class Flattener {
public:
  void add(const YAML::Node &node, const std::string &path, int depth = 0) {
    count(depth);
    if (node.IsMap() && node.size() > 0) {
      for (const auto &member : node)
        if (!isComment(member.first.Scalar()))
          add(member.second, below(path, member.first.Scalar()), depth + 1);
      return;
    }
    std::vector<std::string> items;
    if (node.IsScalar())
      items.push_back(trimmed(node.Scalar()));
    else if (node.IsSequence())
      for (const YAML::Node &item : node) {
        count(depth);
        items.push_back(item.IsScalar() ? trimmed(item.Scalar()) : "...");
      }
    leaves.push_back({path, join(items, ",")});
  }

  void add(const Json &node, const std::string &path) {
    if (node.is_object() && !node.empty()) {
      for (const auto &[key, value] : node.items())
        if (!isComment(key))
          add(value, below(path, key));
      return;
    }
    // Iterating over a scalar gives itself.
    std::vector<std::string> items;
    for (const Json &item : node)
      items.push_back(item.is_string() ? trimmed(item.get<std::string>()) : item.dump());
    leaves.push_back({path, join(items, ",")});
  }

  std::vector<Leaf> leaves;

private:
  void count(int depth) {
    if (depth > deepest || ++nodes > mostNodes)
      throw InputError("it is too large or too deeply nested for a config file");
  }

  int nodes = 0;
};

Json parseJson(const std::string &content) {
  std::vector<std::set<std::string>> keysAt;
  auto watch = [&](int depth, Json::parse_event_t event, Json &parsed) {
    if (depth > deepest)
      throw InputError("it is too deeply nested for a config file");
    if (event == Json::parse_event_t::object_start)
      keysAt.emplace_back();
    else if (event == Json::parse_event_t::object_end)
      keysAt.pop_back();
    else if (event == Json::parse_event_t::key && !isComment(parsed) &&
             !keysAt.back().insert(parsed).second)
      throw InputError(text("the key ", parsed.dump(), " stands twice"));
    return true;
  };
  try {
    return Json::parse(content, watch, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const Json::exception &error) {
    std::string message = error.what();
    throw InputError("not valid JSON: " + message.substr(message.find(' ') + 1));
  }
}

YAML::Node parseYaml(const std::string &content) {
  try {
    std::vector<YAML::Node> documents = YAML::LoadAll(content);
    std::erase_if(documents, [](const YAML::Node &node) { return node.IsNull(); });
    if (documents.size() > 1)
      throw InputError("it holds several YAML documents; remove the --- between them");
    if (documents.empty() || !documents[0].IsMap())
      throw InputError("expected lines of `key: value`");
    return documents[0];
  } catch (const YAML::Exception &error) {
    throw InputError(text("not valid YAML at line ", error.mark.line + 1, ": ", error.msg));
  }
}

/// As a stream, so that a shell's <(...) serves too.
std::string contentOf(const std::filesystem::path &path) {
  std::ifstream file(path, std::ios::binary);
  if (std::error_code missing; !file || std::filesystem::is_directory(path, missing))
    throw InputError(file ? "it is a folder" : "cannot open it: no such file, or no permission");
  std::string content(mostBytes + 1, '\0');
  content.resize(file.read(content.data(), std::ssize(content)).gcount());
  if (content.size() > mostBytes)
    throw InputError("it is too large for a config file");
  return content;
}

} // namespace

std::vector<Leaf> parseDocument(const std::string &content) {
  size_t first = content.find_first_not_of("\xEF\xBB\xBF \t\r\n");
  Flattener flattener;
  if (first != std::string::npos && (content[first] == '{' || content[first] == '/'))
    flattener.add(parseJson(content), "");
  else
    flattener.add(parseYaml(content), "");
  std::erase_if(flattener.leaves, [](const Leaf &leaf) { return leaf.path.empty(); });
  return flattener.leaves;
}

std::vector<Leaf> readDocument(const std::filesystem::path &path) {
  try {
    return parseDocument(contentOf(path));
  } catch (const InputError &error) {
    throw InputError(text(path.string(), ": ", error.what()));
  }
}

} // namespace acc::config
