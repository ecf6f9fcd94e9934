#include "report/Report.h"

#include "acc/IR/Module.h"
#include "acc/IR/Stages.h"
#include "acc/Support/Text.h"

#include "llvm/ADT/StringExtras.h"

namespace acc {

namespace {

constexpr std::string_view pageHtml =
#include "page.html.inc"
    ;
constexpr std::string_view pageCss =
#include "page.css.inc"
    ;
constexpr std::string_view diffJs =
#include "diff.js.inc"
    ;
constexpr std::string_view pageJs =
#include "page.js.inc"
    ;

/// A browser draws this many spans of a lane with ease. More are joined with their neighbours.
constexpr double finestShare = 1.0 / 4000;

std::string kindOf(Operation *op) {
  return isa<FusionOp>(op) ? "kernel" : op->getName().stripDialect().str();
}

class Timeline {
public:
  explicit Timeline(const ReportSubject &subject) : subject(subject) {
    double finest = finestShare * subject.plan.forecast.seconds;
    simulate(subject.module, subject.hardware, [&](const Span &span) {
      std::vector<Span> &lane = lanes[{span.stage, span.lane}];
      if (!lane.empty() && span.end - lane.back().start < finest)
        lane.back().end = span.end;
      else
        lane.push_back(span);
    });
  }

  Json describeLanes() const {
    constexpr std::array names{"compute", "communication", "from the host", "to the host"};
    Json described = Json::array();
    for (const auto &[place, spans] : lanes) {
      Json marks = Json::array();
      for (const Span &span : spans)
        marks.push_back(Json::array(
            {span.start, span.end - span.start, kindOf(span.op), sourceName(span.op->getLoc())}));
      described.push_back(
          Json{{"name", text(subject.plan.stages.empty() ? "" : text("stage ", place.first, ": "),
                             names[static_cast<size_t>(place.second)])},
               {"spans", std::move(marks)}});
    }
    return Json{{"lanes", std::move(described)},
                {"seconds", subject.plan.forecast.seconds},
                {"hardware", subject.hardware.name}};
  }

  Json describeMemory() const {
    ModuleOp stage = subject.plan.memory.stage;
    ArrayRef<int64_t> usage = stage->getAttrOfType<DenseI64ArrayAttr>(attr::usage);
    DenseMap<Operation *, int64_t> bytes;
    for (Operation &op : mainFunction(stage).front())
      list(&op, usage, bytes);
    Json points = Json::array();
    auto lane = lanes.find({stageOf(stage).value_or(0), Span::Lane::Compute});
    if (lane != lanes.end())
      for (const Span &span : lane->second)
        points.push_back(Json::array({span.start, bytes[span.op], sourceName(span.op->getLoc())}));
    int64_t fixed = 0;
    // Where the libraries' workspaces lie in the arena, they are among the points.
    const char *ofLibraries =
        Target::of(subject.plan.options.arch).hasLibraryBuffers ? "communicators" : "workspace";
    for (StringRef kind : {"weights", "optimizer", "narrow copies", "batch", ofLibraries})
      fixed += subject.plan.memory.kinds.lookup(kind);
    return Json{{"fixed", fixed}, {"points", std::move(points)}};
  }

private:
  static void list(Operation *op, ArrayRef<int64_t> &usage, DenseMap<Operation *, int64_t> &bytes) {
    bytes[op] = usage.consume_front();
    if (Block *body = repeatedBody(op))
      for (Operation &inner : *body)
        list(&inner, usage, bytes);
  }

  const ReportSubject &subject;
  std::map<std::pair<int64_t, Span::Lane>, std::vector<Span>> lanes;
};

/// As a script's text. Without any `<`, no name can end the script.
std::string asScript(const Json &data) {
  return llvm::join(llvm::split(printJson(data), '<'), "\\u003c");
}

} // namespace

std::string renderReport(const ReportSubject &subject) {
  Timeline timeline(subject);
  Json data{{"model", subject.model},
            {"settings", subject.settings},
            {"plan", subject.plan.toJson()},
            {"timeline", timeline.describeLanes()},
            {"memory", timeline.describeMemory()},
            {"passes", subject.history.passes()}};
  return text(pageHtml, "<style>\n", pageCss, "</style>\n<script>\nconst report = ", asScript(data),
              ";\n", diffJs, pageJs, "</script>\n");
}

} // namespace acc
