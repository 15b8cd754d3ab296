import * as React from 'react';

import { NumberTable } from '../../numbers/NumberTable';
import { Failure, FirstFailure, PartLinks } from '../Parts';
import type { LibraryView } from '../view';
import { experimentInWords, trialCounts } from './wording';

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
        <NumberTable
          noun="Trial"
          rows={parts}
          links={trial => <PartLinks part={{ ...trial, stack_url: null }} run={run} />}
          remark={trial => (trial.error ? <Failure of={trial} /> : trial.note)}
        />
        {note && <p className="raylab-Quiet">{note}</p>}
      </>
    );
  }
};
