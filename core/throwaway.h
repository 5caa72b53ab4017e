#ifndef FEDPRESS_CORE_THROWAWAY_H_
#define FEDPRESS_CORE_THROWAWAY_H_

namespace fedpress {

// From now on, no file of this process is synced. It is only for the processes of a simulation
// whose folder is deleted when it ends, where the syncs would take a third of the time and keep
// nothing.
void TreatFilesAsThrowaway();

}  // namespace fedpress

#endif  // FEDPRESS_CORE_THROWAWAY_H_
