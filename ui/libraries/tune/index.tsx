import * as React from 'react';

import { FirstFailure } from '../Parts';
import type { LibraryView } from '../view';
import { trialCounts } from './table';
import { Trials } from './Trials';
import { experimentInWords } from './wording';

export const tune: LibraryView = {
  inWords: experimentInWords,
  countsOf: trialCounts,
  Body: ({ workload, isExpanded, run }) => {
    const { parts, note } = workload;
    if (!isExpanded || !run) {
      return <FirstFailure parts={parts} workload={workload} run={run} />;
    }
    // The table has each trial's error, and the note says which trials the table leaves out.
    const hasOwnError = parts.every(({ error }) => error !== workload.error);
    return (
      <>
        {hasOwnError && <FirstFailure parts={[]} workload={workload} />}
        <Trials trials={parts} run={run} />
        {note && <p className="raylab-Quiet">{note}</p>}
      </>
    );
  }
};
