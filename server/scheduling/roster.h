#ifndef FEDPRESS_SERVER_SCHEDULING_ROSTER_H_
#define FEDPRESS_SERVER_SCHEDULING_ROSTER_H_

#include <list>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "server/system/clock.h"

namespace fedpress {

// The clients that were seen last, up to a limit. Not thread-safe.
class Roster {
 public:
  struct Sighting {
    std::string client;
    Time at;
  };

  void Note(const std::string& client, Time now, size_t limit) {
    Erase(client);
    by_time_.push_back({client, now});
    by_name_.emplace(by_time_.back().client, --by_time_.end());
    while (size() > limit) Erase(by_time_.front().client);
  }

  void Erase(std::string_view client) {
    if (const auto entry = by_name_.extract(client)) by_time_.erase(entry.mapped());
  }

  void ForgetBefore(Time time) {
    while (size() > 0 && by_time_.front().at < time) Erase(by_time_.front().client);
  }

  size_t size() const { return by_time_.size(); }

  std::vector<const Sighting*> ByName() const {
    std::vector<const Sighting*> sightings;
    sightings.reserve(size());
    for (const auto& [client, sighting] : by_name_) sightings.push_back(&*sighting);
    return sightings;
  }

 private:
  std::list<Sighting> by_time_;
  std::map<std::string_view, std::list<Sighting>::iterator> by_name_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_SCHEDULING_ROSTER_H_
