import * as React from 'react';

import { joinWithDots } from '../../records/format';
import type { Part } from '../../records/wire';
import { gpuList } from '../../records/wording';
import { PartRows, Problems } from '../Parts';
import type { LibraryView } from '../view';
import { amountInWords } from '../wording';

export const serve: LibraryView = {
  inWords: workload => {
    const status = workload.status.toLowerCase().replaceAll('_', ' ');
    // Without a status, the state is that of the call which deployed it.
    const outcome = workload.state === 'finished' ? 'no longer listed by Serve' : workload.state;
    return joinWithDots([status || outcome, workload.route, amountInWords(workload, 'replica')]);
  },
  Body: ({ workload, isExpanded, run }) => (
    <>
      <Problems workload={workload} run={run} />
      {isExpanded && (
        <PartRows label="Deployments" parts={workload.parts} describe={inWords} run={run} />
      )}
    </>
  )
};

function inWords(deployment: Part): string {
  const { state, gpus } = deployment;
  const replicas = amountInWords(deployment, 'replica');
  return joinWithDots([replicas, state === 'failed' && state, gpuList(gpus)]);
}
